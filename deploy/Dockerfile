# From the repository's root: cargo xtask dist && docker build -f deploy/Dockerfile -t profiler .
# The image holds only the static binary and the certificate authorities, so it needs no registry.
FROM scratch
# `docker buildx build --platform` sets this. The classic builder does not.
ARG TARGETARCH
COPY target/dist/image-${TARGETARCH:-amd64}/ /
ENV PATH=/usr/bin
CMD ["profiler", "run"]
