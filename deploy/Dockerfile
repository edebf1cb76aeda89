# From the top of the repository: docker build --file deploy/Dockerfile --tag localhost/berth:0.1.0 .
ARG BUILDER=docker.io/library/rust:1.95-alpine

FROM ${BUILDER} AS build
RUN apk add --no-cache musl-dev
WORKDIR /source
COPY . .
RUN cargo build --release --locked --no-default-features

# The program is linked statically, and needs no other file.
FROM scratch
COPY --from=build /source/target/release/berth /berth
COPY LICENSE /LICENSE
USER 65532:65532
EXPOSE 9443
ENTRYPOINT ["/berth"]
