// Submits one task, follows it, and prints its output. See docs/how-to/other-languages.md.
package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	taskyard "example.com/taskyard-client/gen/taskyard/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/local"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// How long to keep trying a gateway that is away.
const patience = 30 * time.Second

func main() {
	executor := flag.String("executor", "echo", "the executor that runs the task")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: taskyard-client [-executor NAME] PROMPT")
		os.Exit(2)
	}
	if err := run(&taskyard.TaskSpec{Executor: *executor, Prompt: flag.Arg(0)}); err != nil {
		fmt.Fprintln(os.Stderr, status.Convert(err).Message())
		os.Exit(1)
	}
}

func run(spec *taskyard.TaskSpec) error {
	connection, err := connect()
	if err != nil {
		return err
	}
	defer connection.Close()
	tasks := taskyard.NewTaskServiceClient(connection)
	token := os.Getenv("TASKYARD_TOKEN")
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+token)

	id, err := submit(ctx, tasks, spec)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "submitted", id)
	task, err := follow(ctx, tasks, id)
	if err != nil {
		return err
	}
	if task.Status != taskyard.TaskStatus_TASK_STATUS_COMPLETED {
		return errors.New(task.GetFailure().GetMessage())
	}
	fmt.Println(task.GetResult().GetOutput())
	return nil
}

func connect() (*grpc.ClientConn, error) {
	address := os.Getenv("TASKYARD_ADDRESS")
	if address == "" {
		address = "127.0.0.1:7420"
	}
	// Plain text, but only to this machine.
	transport := local.NewCredentials()
	if authority := os.Getenv("TASKYARD_TLS_CA"); authority != "" {
		var err error
		if transport, err = credentials.NewClientTLSFromFile(authority, ""); err != nil {
			return nil, err
		}
	}
	// From grpc-go 1.63 on, prefer grpc.NewClient, which takes the same arguments.
	return grpc.Dial(address, grpc.WithTransportCredentials(transport))
}

// submit stores the task exactly once, even if an answer is lost: the stream remembers each request id.
func submit(ctx context.Context, tasks taskyard.TaskServiceClient, spec *taskyard.TaskSpec) (string, error) {
	random := make([]byte, 16)
	if _, err := rand.Read(random); err != nil {
		return "", err
	}
	request := &taskyard.StreamSubmissionsRequest{
		RequestId: hex.EncodeToString(random),
		Specs:     []*taskyard.TaskSpec{spec},
	}
	var id string
	err := retry(ctx, func(ctx context.Context) error {
		stream, err := tasks.StreamSubmissions(ctx)
		if err != nil {
			return err
		}
		_ = stream.Send(request) // Recv tells why a send has failed.
		request.Resent = true
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if refusal := response.Refusal; refusal != nil {
			return status.Error(codes.Code(refusal.Code), refusal.Message)
		}
		id = response.TaskIds[0]
		return nil
	})
	return id, err
}

// follow prints the task's events until it has finished. A broken watch resumes after the last event seen.
func follow(ctx context.Context, tasks taskyard.TaskServiceClient, id string) (*taskyard.Task, error) {
	request := &taskyard.WatchTaskRequest{Id: id}
	var finished *taskyard.Task
	err := retry(ctx, func(ctx context.Context) error {
		stream, err := tasks.WatchTask(ctx, request)
		for err == nil && finished == nil {
			var response *taskyard.WatchTaskResponse
			response, err = stream.Recv()
			for _, event := range response.GetEvents() {
				fmt.Fprintln(os.Stderr, event.Type)
				request.AfterSequence = event.Sequence
			}
			finished = response.GetTask()
		}
		return err
	})
	return finished, err
}

func retry(ctx context.Context, call func(context.Context) error) error {
	var waited time.Duration
	for {
		began := time.Now()
		attempt, cancel := context.WithCancel(ctx)
		err := call(attempt)
		cancel()
		if time.Since(began) > patience {
			waited = 0 // That call had worked for a while, so this is a new outage.
		}
		if code := status.Code(err); waited > patience || (code != codes.Unavailable && code != codes.ResourceExhausted) {
			return err
		}
		time.Sleep(time.Second)
		waited += time.Second + time.Since(began)
	}
}
