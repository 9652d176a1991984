# Save as .github/workflows/wheels.yml, in a repository that has a tierwheel.toml.
# Variables: TIERWHEEL_INDEX, and TIERWHEEL_SOURCE (the git+https:// URL of Tierwheel, with a ref).
# Secret: TIERWHEEL_READ_TOKEN, which only reads. Publishing needs none, once an admin has run:
#   tierwheel trust add wheels --github REPOSITORY_ID --ref refs/heads/main --workflow wheels.yml \
#     --project 'acme-*' --index https://wheels.example.com
name: Wheels

on:
  push:
    branches: [main]
  workflow_dispatch:
  # Builds, measures and publishes new public versions, and fails on a gap.
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

concurrency: wheels

env:
  TIERWHEEL_INDEX: ${{ vars.TIERWHEEL_INDEX }}
  TIERWHEEL_SOURCE: ${{ vars.TIERWHEEL_SOURCE }}
  VERSION: ${{ github.event_name == 'schedule' && 'latest' || '' }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "tierwheel[build] @ $TIERWHEEL_SOURCE"
      - id: plan
        run: |
          jobs=$(tierwheel build --matrix --skip-published --version "$VERSION")
          echo "jobs=$jobs" >> "$GITHUB_OUTPUT"
        env:
          TIERWHEEL_TOKEN: ${{ secrets.TIERWHEEL_READ_TOKEN }}

  # This job runs the packages' own code, so it gets no token.
  build:
    needs: plan
    if: needs.plan.outputs.jobs != '[]'
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.jobs) }}
    env:
      PACKAGE: ${{ matrix.package }}
      PYTHON_VERSION: ${{ matrix.python }}
      TIER: ${{ matrix.tier }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install -y qemu-user
      - run: pipx install "tierwheel[build] @ $TIERWHEEL_SOURCE"
      - run: tierwheel build --package "$PACKAGE" --python "$PYTHON_VERSION" --tier "$TIER" --version "$VERSION"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.package }}-${{ matrix.python }}-${{ matrix.tier }}
          path: dist/*.whl
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: log-${{ matrix.package }}-${{ matrix.python }}-${{ matrix.tier }}
          path: ~/.cache/tierwheel/logs

  # This job runs the packages' code too. Nobody watches a scheduled run, so it needs the recipe's `bench`.
  measure:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: wheel-*
          merge-multiple: true
          path: dist
      - run: pipx install "tierwheel[build] @ $TIERWHEEL_SOURCE"
      - if: github.event_name == 'schedule'
        run: tierwheel bench dist
      - run: tierwheel combine --if-multi dist
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist

  # One job publishes, so that all tiers of a release appear together.
  publish:
    needs: measure
    runs-on: ubuntu-24.04
    # Its identity stands in for a token. No job that runs the packages' code may have this.
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
          path: dist
      - run: pipx install "tierwheel[build] @ $TIERWHEEL_SOURCE"
      - run: tierwheel publish dist

  status:
    needs: publish
    if: github.event_name == 'schedule' && !cancelled()
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "tierwheel[build] @ $TIERWHEEL_SOURCE"
      - run: tierwheel status
        env:
          TIERWHEEL_TOKEN: ${{ secrets.TIERWHEEL_READ_TOKEN }}
