# Save as .gitlab-ci.yml, in a project that has a tierwheel.toml.
# Variables: TIERWHEEL_INDEX, TIERWHEEL_SOURCE (the git+https:// URL of Tierwheel, with a ref),
# a masked TIERWHEEL_TOKEN that only reads, and TIERWHEEL_AUDIENCE, which this command prints:
#   tierwheel trust add wheels --gitlab PROJECT_ID --ref refs/heads/main --environment index \
#     --project pillow --project 'acme-*' --index https://wheels.example.com
# PUSH_TOKEN is a project access token that can push. Limit that variable to the environment `lock`.
stages: [build, publish, lock]

workflow:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

default:
  image: python:3.12-bookworm
  before_script:
    - pip install uv "tierwheel[build] @ $TIERWHEEL_SOURCE"

# It runs the packages' own code, so it has no identity.
build:
  stage: build
  image: python:$PYTHON-bookworm
  parallel:
    matrix:
      - PYTHON: ["3.11", "3.12"] # The recipe's.
  script:
    - tierwheel release --step build --python "$PYTHON"
  artifacts:
    when: always # One package's failure holds up no other.
    paths: [optimized/release]

# Its identity stands in for a token. It runs no package's code.
publish:
  stage: publish
  when: always
  environment: index
  resource_group: index
  id_tokens:
    TIERWHEEL_ID_TOKEN:
      aud: $TIERWHEEL_AUDIENCE
  script:
    - tierwheel release --step publish

# It can push, so uv may build no package but yours. If it must, open a merge request instead.
lock:
  stage: lock
  environment: lock
  variables:
    UV_NO_BUILD: "1"
  when: always
  dependencies: []
  script:
    - tierwheel release --step lock
    - if git diff --quiet; then exit; fi
    - git -c user.name=Tierwheel -c user.email=tierwheel@example.com commit -am "Lock the faster wheels"
    - echo "machine $CI_SERVER_HOST login tierwheel password $PUSH_TOKEN" > ~/.netrc
    - git push "$CI_PROJECT_URL.git" "HEAD:$CI_DEFAULT_BRANCH"
