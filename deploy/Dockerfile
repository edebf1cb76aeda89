# From the top of the repository: docker build --file deploy/Dockerfile --tag localhost/berth:0.1.0 .
FROM docker.io/library/rust:1.95-slim AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --no-default-features
# The program and the few system libraries that it links, and nothing else.
RUN mkdir /image && cp target/release/berth LICENSE /image \
    && ldd /image/berth | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
EXPOSE 9443
ENTRYPOINT ["/berth"]
