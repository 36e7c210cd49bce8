# From the repository's root: docker build -f deploy/Dockerfile -t profiler .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN RUSTFLAGS=-Ctarget-feature=+crt-static cargo build --locked --release \
    --package profiler-daemon --target x86_64-unknown-linux-gnu

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/x86_64-unknown-linux-gnu/release/profiler /usr/bin/
ENV PATH=/usr/bin
CMD ["profiler", "run"]
