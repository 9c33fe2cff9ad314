# From source, at the root of the repository:
#   docker build -t quorate -f cluster/docker/Dockerfile .
#
# From a Linux binary built outside, with no image to pull:
#   cluster/docker/stage target/release/quorate target/image
#   docker build -t quorate -f cluster/docker/Dockerfile --target prebuilt target/image

ARG RUST_IMAGE=rust:1.95-bookworm

FROM scratch AS runtime
ENV PATH=/bin \
    QUORATE_DATA_DIR=/data \
    QUORATE_LISTEN=0.0.0.0:7400 \
    QUORATE_PEER_LISTEN=0.0.0.0:7500
USER 65532:65532
VOLUME /data
EXPOSE 7400 7500
ENTRYPOINT ["quorate"]
CMD ["serve"]

# Docker's classic builder runs every stage up to its target. So these two stand ahead of `build`, and
# must not fail in a build from source, whose context has neither folder. It also fails on an empty copy.
FROM scratch AS staged
WORKDIR /image/root/bin
WORKDIR /image/data
COPY . /image

FROM runtime AS prebuilt
COPY --from=staged /image/root /
COPY --from=staged --chown=65532:65532 /image/data /data

FROM $RUST_IMAGE AS build
# Unset, they leave Cargo.toml's. 0 and `off` give a quick build, to try something out.
ARG CARGO_PROFILE_RELEASE_OPT_LEVEL
ARG CARGO_PROFILE_RELEASE_LTO
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin quorate && cluster/docker/stage target/release/quorate /image

FROM runtime
COPY --from=build /image/root /
COPY --from=build --chown=65532:65532 /image/data /data
