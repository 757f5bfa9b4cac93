#!/bin/sh
# Loads this export into new DynamoDB tables, through an S3 bucket:  sh import.sh BUCKET
# The AWS CLI's own settings choose the account and the Region.
# Run it again to go on after an interruption. `jobs` remembers what was begun; delete it to load elsewhere.
set -eu
bucket=${1:?usage: sh import.sh BUCKET}
# SETTINGS
export AWS_PAGER=""
cd "$(dirname "$0")"

dynamodb() { aws dynamodb "$@" --output text; }

# once TABLE STEP ARGUMENTS...: sends a request, unless an earlier run has, and keeps its answer.
once() {
    note="jobs/$1/$2"
    mkdir -p "jobs/$1"
    shift 2
    [ -s "$note" ] || dynamodb "$@" >"$note"
}

# Fails if the table exists, as `import` does, so nothing is ever loaded over other data.
create() {
    once "$1" create create-table --cli-input-json "file://tables/$1/definition.json" --tags "$tag" \
        --query TableDescription.TableArn
}

import() {
    once "$1" import import-table --table-creation-parameters "file://tables/$1/definition.json" \
        --s3-bucket-source "S3Bucket=$bucket,S3KeyPrefix=$keys/tables/$1/items/" \
        --input-format DYNAMODB_JSON --input-compression-type GZIP --query ImportTableDescription.ImportArn
}

bulk_put() {
    create "$1"
    dynamodb wait table-exists --table-name="$1"
    items="S3Bucket=$bucket,S3KeyPrefix=$keys/tables/$1/items/"
    once "$1" bulk_put start-bulk-put-items --table-name="$1" \
        --input-s3-configuration "$items,InputFormat=DYNAMODB_JSON,InputCompressionType=GZIP" \
        --output-s3-configuration "S3Bucket=$bucket,S3KeyPrefix=$keys/errors/$1/,OutputType=[ERROR]" \
        --query BulkOperationDescription.BulkOperationArn
}

# await TABLE ARGUMENTS...: asks for a load's status until it has ended.
await() {
    table=$1
    shift
    status=$(dynamodb "$@")
    while [ "$status" = IN_PROGRESS ]; do
        sleep "${POLL_SECONDS:-20}"
        status=$(dynamodb "$@")
    done
    [ "$status" != COMPLETED ] || return 0
    echo "The load of $table ended as $status; \`aws dynamodb $1 $2 $3\` says why." >&2
    echo "To try again, delete that table and jobs/$table." >&2
    exit 1
}

finish() {
    if [ -s "jobs/$1/import" ]; then
        await "$1" describe-import --import-arn "$(cat "jobs/$1/import")" \
            --query ImportTableDescription.ImportStatus
        # ImportTable takes no tags, and dynaport touches no table without this one.
        arn=$(dynamodb describe-table --table-name="$1" --query Table.TableArn)
        dynamodb tag-resource --resource-arn "$arn" --tags "$tag"
    elif [ -s "jobs/$1/bulk_put" ]; then
        await "$1" describe-bulk-operation --bulk-operation-arn "$(cat "jobs/$1/bulk_put")" \
            --query BulkOperationDescription.BulkOperationStatus
    fi
    dynamodb wait table-exists --table-name="$1"
    echo "$1 is ready"
}

if [ ! -s "jobs/$catalog/import" ] && dynamodb describe-table --table-name="$catalog" >/dev/null 2>&1; then
    echo "The table $catalog exists already. Export with another --prefix." >&2
    exit 1
fi
aws s3 sync tables "s3://$bucket/$keys/tables"

# The catalog comes last: it is what tells dynaport that the other tables are whole.
