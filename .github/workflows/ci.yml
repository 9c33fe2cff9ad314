name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade tests build the last release from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      # .ci/run installs Debian's packages, and needs a Docker daemon on its own machine.
      - name: .ci/run
        run: |
          docker run --rm --privileged --volume /var/lib/docker \
            --volume "$PWD:/quorate" --workdir /quorate \
            --volume "$(command -v micromamba):/usr/local/bin/micromamba" \
            rust:1.95-bookworm bash -ec '
              apt-get update -q
              apt-get install -y -q docker.io
              dockerd >/var/log/dockerd.log 2>&1 &
              git config --global safe.directory /quorate
              .ci/run'
