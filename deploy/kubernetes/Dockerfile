# From the repository's root: docker build -f deploy/kubernetes/Dockerfile -t IMAGE .
FROM python:3.11-slim
COPY pyproject.toml README.md /source/
COPY daskem /source/daskem
RUN pip install --no-cache-dir "/source[dashboard,s3]"
# The pods can write only to /tmp.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba USER=daskem
WORKDIR /tmp
USER 10001:10001
CMD ["daskem", "--help"]
