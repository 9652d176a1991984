# From the project's root: docker build --file deploy/Dockerfile --tag tierwheel .
# The server needs a store, which the first token makes:
#   docker run --rm --volume wheels:/var/lib/tierwheel tierwheel token create admin --scope admin

FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/tierwheel && /opt/tierwheel/bin/pip install --no-cache-dir '/source[server]'

FROM python:3.12-slim
COPY --from=build /opt/tierwheel /opt/tierwheel
RUN useradd --system tierwheel && install --directory --owner tierwheel /var/lib/tierwheel
USER tierwheel
ENV PATH=/opt/tierwheel/bin:$PATH TIERWHEEL_HOST=0.0.0.0 TIERWHEEL_STORE=/var/lib/tierwheel
VOLUME /var/lib/tierwheel
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/readyz')"]
ENTRYPOINT ["tierwheel"]
CMD ["serve"]
