# Save as .github/workflows/wheels.yml, in a project that has a tierwheel.toml.
# Variables: TIERWHEEL_INDEX, and TIERWHEEL_SOURCE (the git+https:// URL of Tierwheel, with a ref).
# Secret: TIERWHEEL_READ_TOKEN, which only reads. Publishing needs none, once an admin has run:
#   tierwheel trust add wheels --github REPOSITORY_ID --ref refs/heads/main --workflow wheels.yml \
#     --project pillow --project 'acme-*' --index https://wheels.example.com
name: Wheels

on:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

concurrency: wheels

env:
  TIERWHEEL_INDEX: ${{ vars.TIERWHEEL_INDEX }}
  TIERWHEEL: tierwheel[build] @ ${{ vars.TIERWHEEL_SOURCE }}

jobs:
  # It runs the packages' own code, so it can only read.
  build:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"] # The recipe's.
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pipx run --spec "$TIERWHEEL" tierwheel release --step build --python ${{ matrix.python }}
        env:
          TIERWHEEL_TOKEN: ${{ secrets.TIERWHEEL_READ_TOKEN }}
      - if: ${{ !cancelled() }} # One package's failure holds up no other.
        uses: actions/upload-artifact@v4
        with:
          name: built-${{ matrix.python }}
          path: optimized/release
          if-no-files-found: ignore

  # Its identity stands in for a token. It runs no package's code.
  publish:
    needs: build
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: built-*
          merge-multiple: true
          path: optimized/release
      - run: pipx run --spec "$TIERWHEEL" tierwheel release --step publish

  # It can push, so uv may build no package but yours. If it must, open a pull request instead.
  lock:
    needs: publish
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: pipx install uv && pipx run --spec "$TIERWHEEL" tierwheel release --step lock
        env:
          UV_NO_BUILD: "1"
          TIERWHEEL_TOKEN: ${{ secrets.TIERWHEEL_READ_TOKEN }}
      - run: |
          git diff --quiet && exit
          git -c user.name=Tierwheel -c user.email=tierwheel@example.com commit -am "Lock the faster wheels"
          git push
