FROM python:3.15-slim

ENV XDG_CACHE_HOME=/opt/cache TRAJECTA_DATA_DIR=/var/lib/trajecta PYTHONUNBUFFERED=1
RUN useradd --system --uid 10001 --create-home trajecta \
    && install -d -o trajecta -g trajecta -m 700 /opt/cache /var/lib/trajecta

COPY . /tmp/source
RUN pip install --no-cache-dir --constraint /tmp/source/constraints.txt /tmp/source && rm -r /tmp/source

USER trajecta
WORKDIR /home/trajecta
# Stan is compiled here, so that a container needs no network.
RUN trajecta prepare && rm -r /opt/cache/trajecta/packages /opt/cache/trajecta/repodata

EXPOSE 8000
CMD ["trajecta", "serve", "--host", "0.0.0.0"]
