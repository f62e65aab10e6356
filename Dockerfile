# Any image with Python 3.11 or later, pip and glibc will do. The agent loads NVIDIA's library,
# which does not run on musl.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS build
COPY . /source
# Only what `make pins` has pinned is installed, so the check fails if something is missing there.
RUN python3 -m venv --without-pip /opt/hami \
    && python3 -m pip --python /opt/hami/bin/python3 install --no-cache-dir --no-deps \
        --requirement /source/requirements.txt /source \
    && python3 -m pip --python /opt/hami/bin/python3 check

FROM ${BASE}
COPY --from=build /opt/hami /opt/hami
ENV PATH=/opt/hami/bin:${PATH}
# Kopf and the Kubernetes client look these up, and our user is not in /etc/passwd.
ENV USER=hami HOME=/tmp
USER 65532:65532
ENTRYPOINT ["hami-operator"]
