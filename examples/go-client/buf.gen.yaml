version: v2
clean: true
managed:
  enabled: true
  override:
    # Your module's path, then the folder `out`.
    - file_option: go_package_prefix
      value: example.com/taskyard-client/gen
inputs:
  - directory: ../../protos
    # Name the folder ../../protos/taskyard/v1 to get every service.
    paths: [../../protos/taskyard/v1/task_service.proto]
plugins:
  - local: protoc-gen-go
    out: gen
    opt: paths=source_relative
    include_imports: true
  - local: protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
    include_imports: true
