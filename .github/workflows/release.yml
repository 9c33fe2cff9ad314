name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the chart's version
        id: names
        # A test holds the chart's version to the crate's.
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version: $version" cluster/helm/quorate/Chart.yaml
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  test:
    needs: version
    uses: ./.github/workflows/ci.yml

  build:
    needs: version
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, cpu: x86_64 }
          - { runner: ubuntu-24.04-arm, cpu: aarch64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      CPU: ${{ matrix.cpu }}
      TARGET: ${{ matrix.cpu }}-unknown-linux-musl
      VERSION: ${{ needs.version.outputs.version }}
      IMAGE: ${{ needs.version.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        env:
          TARGET_CC: musl-gcc
        run: |
          sudo apt-get update -q
          sudo apt-get install -y -q musl-tools
          rustup toolchain install 1.95 --profile minimal --target "$TARGET"
          cargo +1.95 build --release --locked --bin quorate --target "$TARGET"
      - name: Check that it is static
        run: |
          readelf --program-headers --dynamic "target/$TARGET/release/quorate" >target/headers
          if grep -E 'INTERP|NEEDED' target/headers; then exit 1; fi
      - name: Pack the binary and the image
        run: |
          name=quorate-$VERSION-$TARGET
          mkdir -p dist "target/$name"
          cp "target/$TARGET/release/quorate" README.md CHANGELOG.md LICENSE-* cluster/systemd/* "target/$name"
          tar --create --gzip --owner=0 --group=0 --file "dist/$name.tar.gz" --directory target "$name"
          cluster/docker/stage "target/$name/quorate" target/image
          docker build --tag "$IMAGE:$VERSION-$CPU" --file cluster/docker/Dockerfile --target prebuilt \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" target/image
          docker save --output "dist/image-$CPU.tar" "$IMAGE:$VERSION-$CPU"
      - name: Run the image as three nodes, and have one decide
        run: |
          mkdir cluster/secrets
          for name in cluster-secret check-token admin-token; do openssl rand -hex 32 >"cluster/secrets/$name"; done
          cd cluster/docker
          export QUORATE_IMAGE=$IMAGE:$VERSION-$CPU
          docker compose up --wait --wait-timeout 120
          docker compose exec -T n1 quorate --version | grep -Fx "quorate $VERSION"
          docker compose exec -T n1 quorate check search account=acme
          docker compose down --volumes
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.cpu }}
          path: dist

  publish:
    needs: [version, test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.version.outputs.version }}
      IMAGE: ${{ needs.version.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Pack the chart, with the image's name in it
        run: |
          sed -i "s|^  repository: quorate$|  repository: $IMAGE|" cluster/helm/quorate/values.yaml
          helm package --destination dist cluster/helm/quorate
          helm template "dist/quorate-$VERSION.tgz" | grep -F "image: \"$IMAGE:$VERSION\""
          cd dist
          sha256sum quorate-* >SHA256SUMS
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for cpu in x86_64 aarch64; do
            docker load --input "dist/image-$cpu.tar"
            docker push "$IMAGE:$VERSION-$cpu"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION"-{x86_64,aarch64}
          flags=(--verify-tag --notes "See CHANGELOG.md. The image is $IMAGE:$VERSION.")
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/quorate-* dist/SHA256SUMS
