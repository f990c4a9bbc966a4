# From the repository's root: docker build -f deploy/Dockerfile -t spangate:0.2.0 .
FROM python:3.11-slim-bookworm

COPY pyproject.toml constraints.txt README.md /usr/src/spangate/
COPY src /usr/src/spangate/src
# The demo links to this.
COPY rules/refund.yaml /usr/src/spangate/rules/
RUN python3 -m venv /opt/spangate \
    && /opt/spangate/bin/pip install --no-cache-dir --constraint /usr/src/spangate/constraints.txt \
        "/usr/src/spangate[postgres]" \
    && install -d -o 10001 -g 10001 -m 0750 /var/lib/spangate

ENV PATH=/opt/spangate/bin:$PATH
ENV SPANGATE_STORE=/var/lib/spangate/store
# A number, because Kubernetes cannot tell that a name is not root.
USER 10001:10001
WORKDIR /var/lib/spangate
VOLUME /var/lib/spangate
EXPOSE 4317 4318
HEALTHCHECK --interval=10s --start-period=60s CMD ["python3", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4318); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["spangate"]
CMD ["serve", "--host", "0.0.0.0", "--rules", "/etc/spangate/rules"]
