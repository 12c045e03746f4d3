GO ?= go
export CGO_ENABLED ?= 0

.PHONY: all build killpoints lab test lint e2e e2e-full bench demo demo-down clean

all: build lab

build:
	$(GO) build -o bin/slipway ./cmd/slipway

# The product with points at which the tests can kill it.
killpoints:
	$(GO) build -tags killpoints -o bin/slipway-killpoints ./cmd/slipway

lab:
	$(GO) build -C test -o ../bin/lab ./cmd/lab

# Needs no root and no cluster. `make test RACE=1` adds the race detector, which needs a C compiler.
test:
	$(if $(RACE),CGO_ENABLED=1) $(GO) test $(if $(RACE),-race) ./...
	$(GO) test -C test ./...

lint:
	$(GO) vet ./...
	$(GO) vet -C test -tags e2e,full ./...
	golangci-lint run ./...
	cd test && golangci-lint run --config ../.golangci.yml ./...

# RUN picks tests by name, as in `make e2e RUN=Upgrade`.
e2e: all killpoints
	bin/lab prepare
	$(GO) test -C test -count=1 -timeout 40m -tags e2e -run '$(RUN)' -v ./e2e/...

e2e-full: all killpoints
	bin/lab prepare
	$(GO) test -C test -count=1 -timeout 4h -tags e2e,full -run '$(RUN)' -v ./e2e/...

bench: all
	$(GO) run -C test ./cmd/bench

demo: all
	bin/lab demo

demo-down: lab
	bin/lab down

clean:
	rm -rf bin dist
