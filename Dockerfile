# The gateway. See "In a container" in docs/gateway.md.
FROM rust:1.95-bookworm AS build
COPY . /source
# Without the WASM and microVM executors, which take the longest to build.
RUN cargo install --locked --no-default-features --path /source/crates/pinfold-cli --root /usr/local

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/pinfold /usr/local/bin/
RUN install -d -m 700 -o 65532 -g 65532 /state
ENV PINFOLD_POLICY=/work/pinfold.toml PINFOLD_STATE_DIR=/state
USER 65532:65532
WORKDIR /work
VOLUME /state
EXPOSE 7400
ENTRYPOINT ["pinfold"]
CMD ["serve", "--listen", "0.0.0.0:7400"]
