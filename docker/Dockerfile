# From the repository's root: docker build --file docker/Dockerfile --tag runglass .
FROM python:3.11-slim AS build
ARG EXTRAS=otel,rpc,temporal
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/runglass \
    && pip --python /opt/runglass/bin/python install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home runglass && install --directory --owner runglass --mode 0700 /data
COPY --from=build /opt/runglass /opt/runglass
ENV PATH=/opt/runglass/bin:$PATH RUNGLASS_DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["runglass"]
CMD ["serve", "--host", "0.0.0.0"]
