module example.com/taskyard-client

go 1.19
