name: CI
on: [push, pull_request]
jobs:
  matrix:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        job: [lint, wheel, full, mock_gpu, oldest, newest, no_compiler]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.14
      - run: sudo ci/install-tools
      - run: ci/run ${{ matrix.job }}
