# One image for the operator, coordinators and tasks. Build it from the repository's root:
#   docker build -f worker_image/Dockerfile -t eagerfleet .
FROM python:3.11-slim

ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1

# The base image has no bytecode for the standard library, so each start of an agent or an engine would compile it.
RUN python -m compileall -q -x '/(test|tests|site-packages)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# Dependencies first, so that a change of source does not fetch them again.
COPY pyproject.toml constraints.txt /src/
RUN python -m venv /opt/venv \
 && python -c "import tomllib; print(*tomllib.load(open('/src/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
      > /src/requirements.txt \
 && pip install -c /src/constraints.txt -r /src/requirements.txt

COPY README.md LICENSE /src/
COPY proto /src/proto
COPY lib /src/lib
COPY client /src/client
COPY operator /src/operator
COPY worker_image /src/worker_image
RUN pip install --no-deps /src \
 && python /src/worker_image/bundle.py /opt/eagerfleet-bundle \
 && rm -r /src \
 && echo eagerfleet:x:65532:65532::/home/eagerfleet:/bin/false >> /etc/passwd \
 && install -d -o 65532 -g 0 -m 775 /home/eagerfleet

USER 65532:65532
ENV HOME=/home/eagerfleet
WORKDIR /home/eagerfleet
ENTRYPOINT ["eagerfleet"]
CMD ["--help"]
