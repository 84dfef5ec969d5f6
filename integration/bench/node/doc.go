// Package node measures what one agent does, beside Nomad and the kernel's floor. `make bench` runs it.
package node
