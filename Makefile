GO ?= go
export CGO_ENABLED ?= 0
# sudo drops the usual home of Go from the PATH.
export PATH := $(PATH):/usr/local/go/bin

PREFIX ?= /usr/local
DIST ?= dist
ARCHES ?= amd64 arm64
DISTFLAGS ?= -trimpath
MAINTAINER ?= slipway maintainers

# v1.2.3 at a tag, and v1.2.3+4.gHASH four commits later, which packages sort after it.
# The date is the commit's, so that one commit always builds the same binary.
git = $(shell test -e .git && git --no-optional-locks $(1) 2>/dev/null)
TAG := $(call git,describe --tags --abbrev=0 --match 'v[0-9]*')
COMMIT := $(call git,rev-parse HEAD)
AHEAD := $(filter-out 0,$(call git,rev-list --count $(if $(TAG),$(TAG)..)HEAD))
DIRTY := $(if $(call git,status --porcelain --untracked-files=no),dirty)
VERSION ?= $(or $(TAG),v0.0.0)$(if $(AHEAD)$(DIRTY),+$(or $(AHEAD),0).g$(call git,rev-parse --short=7 HEAD)$(DIRTY:%=.%))
export SOURCE_DATE_EPOCH := $(or $(SOURCE_DATE_EPOCH),$(call git,log -1 --format=%ct),$(shell date +%s))
STAMP := -X slipway/cmd.version=$(VERSION) -X slipway/cmd.commit=$(COMMIT) \
	-X slipway/cmd.buildDate=$(shell date -u -d @$(SOURCE_DATE_EPOCH) +%FT%TZ)

.PHONY: all build manual docs install install-files dist macos killpoints released lab test lint monitoring e2e-tools prepare-e2e e2e e2e-full e2e-virtual conformance bench demo demo-down clean

all: build lab

build:
	$(GO) build -ldflags '-s -w $(STAMP)' -o bin/slipway ./cmd/slipway

manual:
	rm -rf bin/share
	$(GO) run ./cmd/manual bin/share

docs:
	$(GO) test ./cmd/manual -run IsFresh -update

install: build manual
	$(MAKE) install-files

# Installs what is built already, so it needs no Go: `make build manual && sudo make install-files`.
BINARY = bin/slipway
install-files: to = $(DESTDIR)$(PREFIX)
install-files:
	install -D -m 755 '$(BINARY)' '$(to)/bin/slipway'
	for file in $$(find bin/share -type f -printf '%P '); do install -D -m 644 bin/share/$$file '$(to)'/share/$$file || exit; done
	install -D -m 644 -t '$(to)/share/doc/slipway' LICENSE README.md CONTRIBUTING.md
	install -D -m 644 -t '$(to)/share/doc/slipway/docs' docs/*.md docs/*.json
	install -D -m 644 -t '$(to)/share/doc/slipway' packaging/prometheus/slipway.rules.yaml
	install -D -m 644 -t '$(to)/lib/systemd/system/kubelet.service.d' packaging/systemd/05-slipway.conf
	install -D -m 644 -t '$(to)/lib/systemd/system' packaging/systemd/slipway-renew.*
	sed -i 's|@BINDIR@|$(PREFIX)/bin|' '$(to)/lib/systemd/system/slipway-renew.service'

# The packages go below /usr, and the tarball is for /usr/local.
dist: out = $(abspath $(DIST))
dist: manual
	rm -rf bin/stage '$(out)'/slipway[-_]*.deb '$(out)'/slipway[-_]*.rpm '$(out)'/slipway[-_]*.tar.gz
	mkdir -p '$(out)'
	set -e; for arch in $(ARCHES); do \
		stage=bin/stage/$$arch; \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch $(GO) build $(DISTFLAGS) -ldflags '-s -w $(STAMP)' -o $$stage/slipway ./cmd/slipway; \
		$(MAKE) -s install-files BINARY=$$stage/slipway DESTDIR=$$stage/package PREFIX=/usr; \
		$(MAKE) -s install-files BINARY=$$stage/slipway DESTDIR=$$stage/tarball PREFIX=/usr/local; \
		$(GO) run -C packaging . -root ../$$stage/package -out '$(out)' -arch $$arch -version '$(VERSION)' -maintainer '$(MAINTAINER)'; \
		find $$stage/tarball/usr/local -type f -printf '%P\n' | LC_ALL=C sort | tar -czf '$(out)'/slipway_$(VERSION:v%=%)_linux_$$arch.tar.gz \
			--owner=0 --group=0 --numeric-owner --mtime=@$(SOURCE_DATE_EPOCH) -C $$stage/tarball/usr/local -T -; \
	done
	rm -rf bin/stage
	cd '$(out)' && sha256sum slipway[-_]* > SHA256SUMS

# For macOS, where it has apply, status and bundle. The hosts get a build for Linux, through --binary.
macos: MACOS_ARCH ?= arm64
macos:
	GOOS=darwin GOARCH=$(MACOS_ARCH) $(GO) build -ldflags '$(STAMP)' -o bin/slipway-macos ./cmd/slipway

# The product with points at which the tests can kill it.
killpoints:
	$(GO) build -tags killpoints -o bin/slipway-killpoints ./cmd/slipway

# The releases whose scripts and stored files the tests hold every later build to.
RELEASES = 60545b3
released: $(RELEASES:%=bin/released/%)

bin/released/%:
	rm -rf $@.source && mkdir -p $@.source
	git archive $* | tar -x -C $@.source
	$(GO) build -C $@.source -buildvcs=false -o ../$* ./cmd/slipway
	rm -rf $@.source

lab:
	$(GO) build -C test -o ../bin/lab ./cmd/lab

# Needs no root and no cluster. `make test RACE=1` adds the race detector, which needs a C compiler.
# Left alone, that sleeps for a second at the exit of each command of the scripts.
test:
	$(if $(RACE),CGO_ENABLED=1 GORACE=atexit_sleep_ms=0) $(GO) test $(if $(RACE),-race) ./...
	$(GO) test -C test ./...

# The linter's cache is found by a file's content but holds its path, so a cache that another checkout
# has filled gives findings for files that are not here.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint:
	$(GO) vet ./...
	$(GO) vet -C test -tags e2e,full,virtual,conformance ./...
	$(GO) vet -C packaging ./...
	golangci-lint run ./...
	cd test && golangci-lint run --config ../.golangci.yml ./...
	cd packaging && golangci-lint run --config ../.golangci.yml ./...

# Needs Prometheus's promtool.
monitoring:
	promtool check rules packaging/prometheus/slipway.rules.yaml
	promtool test rules packaging/prometheus/slipway.rules_test.yaml
	promtool check metrics < app/doctor/testdata/metrics.prom

e2e-tools: all killpoints released

# RUN picks tests by name, as in `make e2e RUN=Upgrade`. PARALLEL is how many run side by side.
# What the tests need is built first, since a compiler beside them would starve their clusters.
lab-test = GO='$(GO)' test/run.sh -run '$(or $(RUN),$(2))' -tags '$(1)'

prepare-e2e: lab
	bin/lab prepare 1.37.2 --containerd 2
	bin/lab prepare 1.31.4 1.32.3 1.33.4 1.34.3
	bin/lab prepare 1.33.4 --bare
	bin/lab prepare 1.34.3 --bare --containerd 2

e2e: e2e-tools prepare-e2e
	$(call lab-test,e2e) -timeout 40m -parallel $(or $(PARALLEL),2) ./e2e/...

e2e-full: e2e-tools prepare-e2e
	bin/lab prepare all
	bin/lab prepare 1.37.2 --bare --containerd 2
	$(call lab-test,e2e full) -timeout 4h -parallel $(or $(PARALLEL),3) ./e2e $(FLAGS)

e2e-virtual: all
	bin/lab prepare 1.36.3 1.37.2 --containerd 2 --virtual
	bin/lab prepare 1.37.2 --bare --containerd 2
	$(call lab-test,e2e virtual,Virtual) -timeout 3h ./e2e/...

conformance: all
	bin/lab prepare --containerd 2 --conformance
	$(call lab-test,e2e conformance,Upstream) -timeout 3h -parallel 1 ./e2e/...

bench: all
	$(GO) run -C test ./cmd/bench

demo: all
	bin/lab demo

demo-down: lab
	bin/lab down

clean:
	rm -rf bin dist
