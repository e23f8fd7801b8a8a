FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY app /src/app
COPY migrations /src/migrations
RUN pip install --no-cache-dir "/src[postgres,dask]" \
    && rm -rf /src \
    && useradd --create-home --uid 10001 fitline \
    && install -d -o fitline /data /backups

USER 10001
WORKDIR /home/fitline
ENV FITLINE_DATA_DIR=/data
VOLUME /data
EXPOSE 8000

HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health/ready')"]

# On this address the service will not start without FITLINE_API_KEYS.
CMD ["fitline", "serve", "--host", "0.0.0.0"]
