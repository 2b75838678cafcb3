# From the repository's root: docker build --file deploy/Dockerfile --tag weir:0.1.0 .

# Not the slim image: this one has g++, make, Python, and the static OpenSSL and zlib.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    deploy/pack /release \
    && tar --extract --file /release/weir-*.tar.gz --directory /release --strip-components 1

FROM debian:bookworm-slim
# Debian withdraws a version when it publishes the next, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 weir \
    && useradd --uid 10001 --gid weir --create-home weir \
    && install --directory --owner weir --group weir /project
COPY --from=build /release/weir /usr/local/bin/
COPY --from=build /release/LICENSE /release/THIRD-PARTY.md /usr/share/doc/weir/
USER 10001:10001
WORKDIR /project
EXPOSE 5470 8470 50050 50051
ENTRYPOINT ["weir"]
CMD ["run"]
