# From the repository's root: docker build -f deploy/Dockerfile -t distopt .
FROM python:3.15-slim-trixie

# LightGBM needs OpenMP. Debian's stable release sets the version.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 distopt

COPY pyproject.toml README.md /src/
COPY distopt /src/distopt
RUN pip install --no-cache-dir /src

USER 10001
WORKDIR /home/distopt
ENTRYPOINT ["distopt"]
CMD ["worker"]
