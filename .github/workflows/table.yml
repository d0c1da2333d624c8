name: Compatibility table

# There is no pull_request trigger, so no stranger's code reaches a GPU runner.
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions: {}

concurrency: table

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      cpu: ${{ steps.plan.outputs.cpu }}
      cuda: ${{ steps.plan.outputs.cuda }}
      emulated: ${{ steps.plan.outputs.emulated-cuda }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
      - id: plan
        run: torch-repro plan >> "$GITHUB_OUTPUT"

  cpu:
    needs: plan
    if: needs.plan.outputs.cpu != '[]'
    runs-on: ubuntu-latest
    timeout-minutes: 180
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.cpu) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
      - run: torch-repro matrix --device cpu --backend venv --shard "$SHARD"
        env:
          SHARD: ${{ matrix.shard }}
          TORCH_REPRO_CACHE_SIZE: 8GB # these runners have 14 GB of disk
          TORCH_REPRO_PYTORCH_INDEX: "" # the table's cells are of PyPI's builds, not of +cpu ones
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: results-cpu-${{ strategy.job-index }}
          path: results
          overwrite: true

  emulated:
    needs: plan
    if: needs.plan.outputs.emulated != '[]'
    runs-on: ubuntu-latest
    timeout-minutes: 330 # each cell takes two runs, or four after an uncomputed read
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.emulated) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
      - run: torch-repro matrix --device emulated-cuda --backend venv --shard "$SHARD"
        env:
          SHARD: ${{ matrix.shard }}
          TORCH_REPRO_CACHE_SIZE: 8GB # of 14 GB of disk; a release takes about 0.8 GB
          TORCH_REPRO_PYTORCH_INDEX: "" # the table's cells are of PyPI's builds
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: results-emulated-${{ strategy.job-index }}
          path: results
          overwrite: true

  gpu:
    needs: plan
    if: vars.GPU_RUNNER != '' && needs.plan.outputs.cuda != '[]'
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 330
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.cuda) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
      - run: torch-repro matrix --device cuda --backend docker --shard "$SHARD"
        env:
          SHARD: ${{ matrix.shard }}
          TORCH_REPRO_CACHE_SIZE: 40GB
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: results-cuda-${{ strategy.job-index }}
          path: results
          overwrite: true

  api:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
      - run: torch-repro survey
        env:
          TORCH_REPRO_CACHE_SIZE: 8GB
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: api
          path: results/api.zip
          overwrite: true

  publish:
    needs: [plan, cpu, emulated, gpu, api]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pages: read
    outputs:
      site: ${{ steps.site.outcome }}
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.ref }} # its tip, which may have moved while the shards ran
      - uses: ./.github/actions/install
      - uses: actions/download-artifact@v7
        with:
          pattern: results-*
          path: shards
      - uses: actions/download-artifact@v7
        with:
          pattern: api # unlike a name, a pattern may match nothing
          path: results
      - run: |
          mkdir -p shards # absent when no shard had work
          torch-repro merge shards >> "$GITHUB_STEP_SUMMARY"
      - id: address
        uses: actions/configure-pages@v6
        continue-on-error: true # without Pages, the results are still kept
      - if: steps.address.outcome != 'success'
        run: echo "::warning::The address of Pages is unknown, so the site has no sitemap."
      - run: torch-repro publish --out site --readme README.md --site-url "$SITE_URL"
        env:
          SITE_URL: ${{ steps.address.outputs.base_url }}
      - id: site
        uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - name: Commit the results # last, since a protected branch may refuse the push
        run: |
          git add results README.md
          git diff --cached --quiet && exit
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit --message "Update the compatibility table"
          git push

  deploy:
    needs: publish
    if: ${{ !cancelled() && needs.publish.outputs.site == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
