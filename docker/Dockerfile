# From the repository's root: docker build -f docker/Dockerfile -t monteret .
FROM python:3.11-slim-bookworm AS build
# "[neural]" for a trained bundle, a learned segmenter or a local language model.
ARG EXTRAS=""
COPY . /source
RUN python -m venv /opt/monteret \
    && /opt/monteret/bin/pip install --no-cache-dir --constraint /source/requirements.lock "/source${EXTRAS}"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --home-dir /var/lib/monteret --no-create-home --shell /usr/sbin/nologin monteret \
    && install --directory --mode 700 --owner monteret --group monteret /var/lib/monteret
COPY --from=build /opt/monteret /opt/monteret
ENV PATH="/opt/monteret/bin:${PATH}" MONTERET_DATA_DIR=/var/lib/monteret
USER 10001
WORKDIR /var/lib/monteret
VOLUME /var/lib/monteret
EXPOSE 11112 8080
ENTRYPOINT ["monteret"]
CMD ["serve"]
