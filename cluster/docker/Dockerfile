# From source, at the root of the repository:
#   docker build -t quorate -f cluster/docker/Dockerfile .
#
# From a Linux binary built outside, with no image to pull:
#   cluster/docker/stage target/release/quorate target/image
#   docker build -t quorate -f cluster/docker/Dockerfile --target prebuilt target/image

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

# Ahead of `build`, because Docker's classic builder runs every stage up to its target.
FROM runtime AS prebuilt
COPY root /
COPY --chown=65532:65532 data /data

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin quorate && cluster/docker/stage target/release/quorate /image

FROM runtime
COPY --from=build /image/root /
COPY --from=build --chown=65532:65532 /image/data /data
