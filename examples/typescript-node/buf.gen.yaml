version: v2
clean: true
inputs:
  - directory: ../../protos
    # Name the folder ../../protos/taskyard/v1 to get every service.
    paths: [../../protos/taskyard/v1/node_service.proto]
plugins:
  - local: protoc-gen-ts_proto
    out: src/gen
    strategy: all
    opt: [outputServices=grpc-js, importSuffix=.js, outputJsonMethods=false]
