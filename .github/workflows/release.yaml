# A tag such as v0.2.0 publishes the image and the chart as the repository's packages, and the wheel with its release.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
jobs:
  release:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: azure/setup-helm@v4
      - name: Check
        run: make lint types test
      - name: Build the wheel and the chart
        run: |
          echo "PACKAGES=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_ENV"
          tools/package "${GITHUB_REF_NAME#v}" "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/eagerfleet" dist
      - name: Publish the image
        run: |
          echo "$GH_TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          docker build -f worker_image/Dockerfile -t "$PACKAGES/eagerfleet:${GITHUB_REF_NAME#v}" .
          docker push "$PACKAGES/eagerfleet:${GITHUB_REF_NAME#v}"
      - name: Publish the chart
        run: |
          echo "$GH_TOKEN" | helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          helm push dist/*.tgz "oci://$PACKAGES/charts"
      - name: Publish the wheel
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file CHANGELOG.md
