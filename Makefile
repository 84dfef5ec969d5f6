export CGO_ENABLED := 0

.PHONY: build dev demo test race soak test-cgroup2 lint generate clean

build: ## One static binary, bin/reeve
	go build -trimpath -o bin/reeve ./cmd/reeve

dev: build ## Three masters and two agents on loopback, until Ctrl-C
	@bin/reeve dev

demo: build ## Subscribe, launch, kill the leader and tear down, with plain curl
	scripts/demo.sh

test:
	go test -trimpath -timeout 15m ./...

soak: ## The long forms of the tests
	go test -trimpath -timeout 2h -tags soak ./integration/...

test-cgroup2: ## The containment and limit tests on a pure cgroup v2 kernel, under QEMU
	scripts/test-cgroup2.sh

lint:
	golangci-lint run

generate: ## After changing a .proto file; needs protoc
	scripts/generate.sh

clean:
	rm -rf bin dist
