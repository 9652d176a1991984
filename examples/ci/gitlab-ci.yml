# Save as .gitlab-ci.yml, in a repository that has a tierwheel.toml.
# Variables: TIERWHEEL_INDEX, TIERWHEEL_SOURCE (the git+https:// URL of Tierwheel, with a ref),
# a masked TIERWHEEL_TOKEN that only reads, and TIERWHEEL_AUDIENCE, which this command prints:
#   tierwheel trust add wheels --gitlab PROJECT_ID --ref refs/heads/main --environment index \
#     --project 'acme-*' --index https://wheels.example.com
#
# GitLab cannot fan out from a job's output, so each job here builds one tier of every package.
# A tier that the index has already ends in seconds.
#
# A pipeline schedule builds, measures and publishes new public versions, and fails on a gap.
stages: [build, measure, publish, status]

workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
      variables:
        VERSION: latest
    - if: $CI_PIPELINE_SOURCE != "merge_request_event"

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
    - tierwheel build --tier "$TIER" --skip-published --version "$VERSION"
  artifacts:
    when: always
    paths: [dist, .tierwheel-cache/logs]

# Nobody watches a scheduled run, so it needs the recipe's `bench`.
measure:
  stage: measure
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - if ls dist/*.whl; then tierwheel bench dist; fi
  artifacts:
    paths: [dist/*.bench.json]

# One job publishes, so that all tiers of a release appear together.
publish:
  stage: publish
  environment: index
  resource_group: index
  # Its identity stands in for a token. No job that runs the packages' code may have this.
  id_tokens:
    TIERWHEEL_ID_TOKEN:
      aud: $TIERWHEEL_AUDIENCE
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - if ls dist/*.whl; then tierwheel combine --if-multi dist; fi
    - if ls dist/*.whl; then tierwheel publish dist; fi

status:
  stage: status
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
      when: always
  script:
    - tierwheel status
