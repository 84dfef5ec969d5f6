# frozen_string_literal: true

# A trial cluster; see docs/vagrant.md. This file only makes the machines. scripts/provision.sh does the rest.
#
#   REEVE_MASTERS=5   1, 3 (the default) or 5
#   REEVE_AGENTS=4    1 to 9; 2 by default
#   REEVE_ONE_VM=1    one machine, with a master and an agent
#   REEVE_BOX=NAME    another Debian 13 box

require "fileutils"

# The first machine may have to build the packages for the others.
ENV["VAGRANT_NO_PARALLEL"] = "yes"

# @param name [String] a variable
# @param default [Integer]
# @param allowed [Array<Integer>]
# @return [Integer]
setting = lambda do |name, default, allowed|
  value = ENV.fetch(name, "").empty? ? default : Integer(ENV[name], 10, exception: false)
  allowed.include?(value) ? value : abort("#{name} must be one of #{allowed.join(', ')}, not #{ENV[name].inspect}")
end

# @type [Array<Array<String>>] each machine's name, address and roles
nodes =
  if setting.call("REEVE_ONE_VM", 0, [0, 1]) == 1
    [%w[reeve 192.168.56.11 master agent]]
  else
    (1..setting.call("REEVE_MASTERS", 3, [1, 3, 5])).map { |i| ["master#{i}", "192.168.56.#{10 + i}", "master"] } +
      (1..setting.call("REEVE_AGENTS", 2, [*1..9])).map { |i| ["agent#{i}", "192.168.56.#{20 + i}", "agent"] }
  end

# While machines exist their list is remembered, so that `vagrant destroy` without the variables misses none.
inventory = File.join(__dir__, ".vagrant/reeve/nodes")
if File.exist?(inventory) && Dir.glob(".vagrant/machines/*/*/id", base: __dir__).any?
  remembered = File.readlines(inventory).map(&:split)
  if remembered != nodes && %w[REEVE_ONE_VM REEVE_MASTERS REEVE_AGENTS].any? { |name| ENV.key?(name) }
    abort "The cluster has #{remembered.map(&:first).join(', ')}. To change that, unset the variables and run `vagrant destroy` first."
  end
  nodes = remembered
else
  FileUtils.mkdir_p(File.dirname(inventory), mode: 0o700)
  File.write(inventory, nodes.map { |node| "#{node.join(' ')}\n" }.join)
end

Vagrant.configure("2") do |config|
  config.vm.box = ENV.fetch("REEVE_BOX", "cloud-image/debian-13")
  config.vm.synced_folder ".", "/vagrant", disabled: true

  nodes.each_with_index do |(name, address, *roles), index|
    memory = if index.zero? then 2048 elsif roles.include?("agent") then 1024 else 512 end
    cpus = index.zero? || roles.include?("agent") ? 2 : 1

    config.vm.define name, primary: index.zero? do |node|
      node.vm.hostname = name
      node.vm.network "private_network", ip: address
      node.vm.provider "libvirt" do |libvirt|
        libvirt.memory = memory
        libvirt.cpus = cpus
      end
      node.vm.provider "virtualbox" do |virtualbox, override|
        override.vm.box = ENV.fetch("REEVE_BOX", "bento/debian-13")
        virtualbox.memory = memory
        virtualbox.cpus = cpus
        virtualbox.linked_clone = true
      end
      # It runs on the host, which keeps the keys, so that no agent ever holds the masters' key.
      node.trigger.after :up, :reload, :provision do |trigger|
        trigger.name = "reeve"
        trigger.run = { path: "scripts/provision.sh", args: [name] }
      end
    end
  end
end
