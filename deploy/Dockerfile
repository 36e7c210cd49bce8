# From the repository's root: cargo xtask dist && docker build -f deploy/Dockerfile -t profiler .
# The image holds only the static binary and the certificate authorities, so it needs no registry.
FROM scratch
COPY target/dist/image/ /
ENV PATH=/usr/bin
CMD ["profiler", "run"]
