#!/bin/sh
# Makes the authorities `ca` and `other-ca`, and certificates that they sign, in this folder.
set -e
make() {
    name=$1
    shift
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 \
        -subj "/CN=$name" -keyout "$name.key" -out "$name.pem" "$@"
}
sign() {
    make "$1" -CA "$2.pem" -CAkey "$2.key" -addext basicConstraints=CA:FALSE \
        -addext subjectAltName=DNS:node.test,IP:127.0.0.1,IP:192.0.2.1
}
make ca
make other-ca
sign server ca
sign client ca
sign stranger other-ca
