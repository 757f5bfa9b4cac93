# Compiles dynaport in Docker. scripts/release makes such an image from a finished build: keep their settings alike.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin dynaport

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home dynaport
COPY --from=build /source/target/release/dynaport /usr/local/bin/
USER 10001
WORKDIR /home/dynaport
ENV DYNAPORT_LOG=json
ENTRYPOINT ["dynaport"]
CMD ["serve"]
