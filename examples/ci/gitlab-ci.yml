# Save as .gitlab-ci.yml, in a repository that has a tierwheel.toml.
# Variables: TIERWHEEL_INDEX, TIERWHEEL_SOURCE (the git+https:// URL of Tierwheel, with a ref),
# and a masked TIERWHEEL_TOKEN: one that reads, and for the environment "index" one that publishes.
#
# GitLab cannot fan out from a job's output, so each job here builds one tier of every package.
# A tier that the index has already ends in seconds.
stages: [build, publish]

default:
  image: python:3.11-bookworm
  before_script:
    - pip install "tierwheel[build] @ $TIERWHEEL_SOURCE"

build:
  stage: build
  parallel:
    matrix:
      - TIER: [baseline, avx2, avx512]
  variables:
    TIERWHEEL_CACHE_DIR: $CI_PROJECT_DIR/.tierwheel-cache
  cache:
    key: tierwheel-$TIER
    paths: [.tierwheel-cache]
    when: always
  script:
    - apt-get update && apt-get install -y qemu-user
    - tierwheel build --tier "$TIER" --skip-published
  artifacts:
    when: always
    paths: [dist, .tierwheel-cache/logs]

# One job publishes, so that all tiers of a release appear together.
publish:
  stage: publish
  environment: index
  resource_group: index
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - if ls dist/*.whl; then tierwheel publish dist; fi
