# From the repository's root: docker build -f deploy/docker/Dockerfile -t rtpace .

FROM python:3.12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY pyproject.toml setup.py README.md ./
COPY cython_ext cython_ext
COPY sim sim
COPY rtpace rtpace
RUN python -m venv /opt/rtpace && /opt/rtpace/bin/pip install --no-cache-dir '.[metrics]'

FROM python:3.12-slim
RUN useradd --system --create-home --home-dir /state rtpace
COPY --from=build /opt/rtpace /opt/rtpace
ENV PATH=/opt/rtpace/bin:$PATH OMP_NUM_THREADS=1
USER rtpace
WORKDIR /state
VOLUME /state
ENTRYPOINT ["rtpace"]
