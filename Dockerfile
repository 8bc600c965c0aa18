FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY src src
COPY packaging/root.sh packaging/
# For --version: docker build --build-arg AWS_CCM_COMMIT=$(git rev-parse --short HEAD) .
ARG AWS_CCM_COMMIT
RUN --mount=type=cache,target=/src/target \
    cargo build --release --locked && packaging/root.sh target/release/aws-ccm /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/bin/aws-ccm"]
