// A transaction, a retried write and a change stream with the Go driver. See tests/cli/drivers.rs.
package main

import (
	"context"
	"fmt"
	"os"

	"go.mongodb.org/mongo-driver/bson"
	"go.mongodb.org/mongo-driver/mongo"
	"go.mongodb.org/mongo-driver/mongo/options"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	ctx, first := context.Background(), bson.M{"_id": 1}
	client := must(mongo.Connect(ctx, options.Client().ApplyURI(os.Args[1])))
	counters := client.Database("drivers").Collection("counters")
	changes := must(counters.Watch(ctx, mongo.Pipeline{}))
	must(counters.InsertOne(ctx, bson.M{"_id": 1, "n": 0}))
	must(must(client.StartSession()).WithTransaction(ctx, func(within mongo.SessionContext) (any, error) {
		if _, err := counters.UpdateOne(within, first, bson.M{"$inc": bson.M{"n": 1}}); err != nil {
			return nil, err
		}
		return counters.InsertOne(within, bson.M{"_id": 2})
	}))
	must(counters.UpdateOne(ctx, first, bson.M{"$inc": bson.M{"n": 10}, "$set": bson.M{"note": "lose-this-reply"}}))
	must(counters.DeleteOne(ctx, bson.M{"_id": 2}))
	for seen := 0; seen < 5 && changes.Next(ctx); seen++ {
		fmt.Print(changes.Current.Lookup("operationType").StringValue(), " ")
	}
	fmt.Println(must(counters.FindOne(ctx, first).DecodeBytes()).Lookup("n").AsInt64())
}
