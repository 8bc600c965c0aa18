FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
# The image holds the binary, the libraries that it links, and the CA certificates for AWS's endpoints.
# The second name is the Go CCM's entrypoint, for manifests that spell it out.
RUN --mount=type=cache,target=/src/target \
    cargo build --release --locked \
    && install -D target/release/aws-ccm /image/bin/aws-ccm \
    && ln -s aws-ccm /image/bin/aws-cloud-controller-manager \
    && ldd /image/bin/aws-ccm | grep -o '/[^ ]*' | xargs -I{} install -D {} /image{} \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/bin/aws-ccm"]
