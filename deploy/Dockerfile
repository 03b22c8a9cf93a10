# From the repository's root: docker build -f deploy/Dockerfile -t wardwatch .
# One image serves every command. Its torch has CUDA, and falls back to the CPU.
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/wardwatch && /opt/wardwatch/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
# torch builds some GPU kernels with Triton when they are first used, which needs a compiler.
RUN apt-get update && apt-get install -y --no-install-recommends gcc g++ libc6-dev && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home wardwatch
COPY --from=build /opt/wardwatch /opt/wardwatch
# The user may be overridden to match a mounted folder's owner, and then has no name or home of its own.
ENV PATH=/opt/wardwatch/bin:$PATH HOME=/tmp USER=wardwatch
USER 10001
WORKDIR /site
ENTRYPOINT ["wardwatch"]
CMD ["--help"]
