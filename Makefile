NODES ?= 1000
SEEDS ?= 100
FIRST_SEED ?= 1
PROFILE ?= test
FUZZ_SECONDS ?= 600
TARGET := $(or $(CARGO_TARGET_DIR),target)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# The name needs a host. containerd imports an image without one, but cannot run it.
IMAGE ?= localhost/aws-ccm:$(VERSION)
ARCHIVE ?= $(TARGET)/aws-ccm-image.tar
# The end-to-end tests mostly wait, so more of them fit than there are cores.
export RUST_TEST_THREADS ?= 4

.PHONY: demo sandbox test quick lint alerts image light version bench simulate fuzz build

## A mixed fleet goes into service on a local control plane and a simulated EC2.
demo: build
	@$(TARGET)/debug/examples/sandbox demo $(ARGS)

## The same, left running with a scheduler, to play in from a second terminal.
sandbox: build
	@$(TARGET)/debug/examples/sandbox demo --stay $(ARGS)

test:
	cargo test --locked

## The unit tests that need no AWS SDK, on the light build. It has a directory of its own, for its own binary.
quick:
	cargo test --locked --profile dev --no-default-features --target-dir $(TARGET)/light

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	cargo clippy --locked --all-targets --no-default-features -- --deny warnings

## Needs Prometheus's promtool.
alerts:
	promtool check rules manifests/chart/files/alerts.yaml
	promtool test rules tests/alerts.yaml

## An archive for docker load, skopeo or ctr. It needs no container engine.
image:
	cargo build --locked --release
	@packaging/image.sh $(TARGET)/release/aws-ccm $(IMAGE) $(ARCHIVE)

## An archive of the light binary. It is linked statically, so that it runs on any Linux. Needs musl and its Rust target.
light: MUSL := $(shell uname -m)-unknown-linux-musl
light: ARCHIVE = $(TARGET)/aws-ccm-light.tar.gz
light:
	CC=musl-gcc cargo build --locked --release --no-default-features --target $(MUSL) --target-dir $(TARGET)/light
	tar -czf $(ARCHIVE) LICENSE -C $(TARGET)/light/$(MUSL)/release aws-ccm

version:
	@echo $(VERSION)

## For example: make bench NODES=5000, or make bench ARGS="--binary path/to/other-ccm".
bench:
	cargo build --locked --release --bins --examples
	@$(TARGET)/release/examples/sandbox bench --nodes $(NODES) $(ARGS)

## For example: make simulate SEEDS=2000 PROFILE=release. SEEDS=1 FIRST_SEED=7 repeats one seed.
simulate: export SUMMARY_FILE := $(abspath $(TARGET))/simulation-summary
simulate:
	@SEEDS=$(SEEDS) FIRST_SEED=$(FIRST_SEED) cargo test --locked --quiet --profile $(PROFILE) --test simulation -- --nocapture every_seed_holds
	@cat $(SUMMARY_FILE)

## Needs cargo-fuzz and a nightly toolchain.
fuzz:
	cp tests/fuzz/manifest.toml tests/fuzz/Cargo.toml
	cargo +nightly fuzz run --fuzz-dir tests/fuzz cloud_config -- -max_total_time=$(FUZZ_SECONDS) -dict=tests/fuzz/words.dict
	cargo +nightly fuzz run --fuzz-dir tests/fuzz provider_id -- -max_total_time=$(FUZZ_SECONDS) -dict=tests/fuzz/words.dict

build:
	cargo build --locked --bins --examples
