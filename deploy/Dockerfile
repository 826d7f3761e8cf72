# From the repository's root: docker build -f deploy/Dockerfile -t legate .
FROM rust:1.100-slim-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY src src
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked \
    && install -D --strip target/release/legate /image/legate \
    && mkdir -p /image/home/data

# The C library and the certificate authorities, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /image/legate /usr/local/bin/legate
COPY --from=build --chown=65532:65532 /image/home /legate
USER 65532:65532
# Every command reads legate.toml here.
WORKDIR /legate
EXPOSE 8080 8081
ENTRYPOINT ["legate"]
CMD ["serve"]
