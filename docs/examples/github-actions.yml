# Fails a pull request that makes a training step more than 5% slower.
# Both runs are made on one runner, because runners differ by more than that.
name: Training speed
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          path: new
      - uses: actions/checkout@v4
        with:
          path: base
          ref: ${{ github.event.pull_request.base.sha }}
      - name: Install
        env:
          WHYIDLE_URL: ${{ vars.WHYIDLE_URL }} # The git URL of whyidle
        run: |
          cargo install --locked --git "$WHYIDLE_URL" whyidle
          pip install -r new/requirements.txt
      - name: Record # On a runner with a GPU, leave out --device cpu
        run: |
          for version in base new; do
            (cd "$version" && whyidle run --device cpu -o "../$version.whyidle" -- python train.py)
          done
      - name: Check
        run: >
          whyidle check new.whyidle --baseline base.whyidle --max-regression 5%
          --junit whyidle.xml --markdown "$GITHUB_STEP_SUMMARY"
      - name: Draw
        if: failure()
        run: whyidle report new.whyidle -o whyidle.html
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: whyidle
          path: |
            *.whyidle
            whyidle.*
