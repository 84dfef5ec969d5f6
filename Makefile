export CGO_ENABLED := 0

.PHONY: $(shell grep -o '^[a-z0-9-]*:' Makefile | tr -d :)

build: ## One static binary, bin/reeve
	go build -trimpath -o bin/reeve ./cmd/reeve

dev: build ## Three masters and two agents on loopback, until Ctrl-C
	@bin/reeve dev

demo: build ## Subscribe, launch, kill the leader and tear down, with plain curl
	scripts/demo.sh

test:
	go test -trimpath -timeout 15m -parallel 8 ./...

race: ## The tests, and the daemons that they start, with the race detector; needs a C compiler
	CGO_ENABLED=1 go build -trimpath -race -tags netgo,osusergo -o bin/race/reeve ./cmd/reeve
	CGO_ENABLED=1 REEVE_BINARY=$$PWD/bin/race/reeve go test -trimpath -race -tags netgo,osusergo -timeout 1h -parallel 4 ./...

soak: ## The long forms of the tests
	go test -trimpath -timeout 2h -tags soak ./integration/...

test-cgroup2: ## The containment and limit tests on a pure cgroup v2 kernel, under QEMU
	scripts/test-cgroup2.sh

dist: ## Tarballs and .deb files in dist/; TARGETS="linux/arm64 darwin/arm64" picks among them
	scripts/dist.sh

cluster: ## The Vagrant cluster and its drills on network namespaces; needs root
	DIST=bin/dist TARGETS=linux/$$(go env GOARCH) scripts/dist.sh
	DIST=bin/dist scripts/cluster.sh

test-systemd: ## The .deb and its units under a real systemd, in QEMU
	DIST=bin/dist TARGETS=linux/amd64 scripts/dist.sh
	DIST=bin/dist scripts/test-systemd.sh

test-vagrant: ## Validates the Vagrantfile, and starts no machine
	vagrant validate --ignore-provider

test-spark: ## Real Spark as tasks, torn down in the middle of a job; needs java, and a python3 with pyspark
	go test -trimpath -timeout 15m -count 1 -tags spark -run TestSpark -v ./integration

lint-examples: ## The Python, JavaScript and shell of the examples and npm drivers; needs ruff, mypy, shellcheck and `npm ci`
	ruff check --no-cache examples
	ruff format --no-cache --check examples
	mypy --cache-dir /dev/null --strict --ignore-missing-imports examples
	shellcheck examples/spark/*.sh
	npm --prefix integration/clients run check

shellcheck:
	shellcheck --external-sources .ci/run scripts/*.sh scripts/cluster/*.sh packaging/deb/*

test-ui: ## The web UI, in Chromium or Chrome
	go test -trimpath -count 1 -tags browser ./integration/browser

lint-ui: ## The web UI's types and style; needs npm
	cd httpapi/ui && npm ci --ignore-scripts && npm run check

bench: build ## One agent beside Nomad (if it is on PATH) and the floor; needs root and an idle machine
	scripts/bench.sh -test.run BesideNomad -chart docs/images/bench.svg

bench-features: build ## Each feature of an agent, at two sizes
	scripts/bench.sh -test.run Features

bench-scale: ## The masters under simulated agents; ROWS=launch/burst chooses rows, and ARGS="-agents 1000" sizes
	go test -trimpath -count 1 -timeout 1h -tags bench ./integration/bench -v -run 'TestScale/$(ROWS)' $(ARGS)

bench-ui: ## The web UI's pages at 10,000 and 100,000 simulated tasks; needs Chromium or Chrome
	go test -trimpath -count 1 -tags browser,bench ./integration/browser -v -run Speed

sim: ## A million seeded schedules
	go test -trimpath -timeout 0 ./integration/sim -v -run Promises -schedules 1000000

mutants: ## Put known bugs back, and see the simulator catch each
	go test -trimpath -count 1 -timeout 30m -tags mutants ./integration/sim -v -run Catches

chaos: ## 2,000 faults over 100,000 tasks, in about 25 minutes; needs root
	CHAOS_FAULTS=2000 CHAOS_TASKS=100000 go test -trimpath -v -count 1 -timeout 2h -tags chaos ./integration/chaos

chaos-short: ## Every kind of fault, in about 40 seconds; needs root
	go test -trimpath -v -count 1 -tags chaos ./integration/chaos

fuzz: ## Each fuzz target for FUZZTIME (30s); ONLY=pattern chooses among them
	scripts/fuzz.sh

golden: ## Write the golden Raft log, snapshot, backup, journal and log store again; needs cgroups
	go test -trimpath -count 1 ./integration/formats -run WriteTheGolden -update
	go test -trimpath -count 1 ./master/logstore -run TheGoldenStore -update

lint:
	golangci-lint run

generate: ## After changing a .proto file; needs protoc
	scripts/generate.sh

clean:
	rm -rf bin dist
