name: Release

# Raise the version in package.json first. An existing tag is never moved.
on: workflow_dispatch

permissions: {}

concurrency: paddock-release

jobs:
  release:
    name: Tag the built actions
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write # The tag and its release
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
        with:
          node-version: 24
          package-manager-cache: false
      - run: npm ci
      - name: Tag and publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git config user.name Paddock
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          tag=$(scripts/release "$GITHUB_REPOSITORY")
          gh auth setup-git
          git push origin "refs/tags/$tag"
          gh release create "$tag" --verify-tag --generate-notes "$(npm pack --silent --ignore-scripts)"
