# DynamoDB tables for a dynaport plan.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.46"
    }
  }
}

variable "auto_scaling" {
  description = "Provisioned capacity with auto scaling, instead of on-demand. Leave it off for the copy."
  type        = bool
  default     = false
}

variable "declare_ttl" {
  description = "Turn on only after dynaport verify has started TTL, to record that. Off leaves TTL alone."
  type        = bool
  default     = false
}

variable "create_catalog" {
  description = "Turn off where another deployment with the same prefix has created the catalog."
  type        = bool
  default     = true
}

resource "aws_dynamodb_table" "prod_dynaport_catalog_e1ad6b2538e9" {
  count = var.create_catalog ? 1 : 0

  name                        = "prod-dynaport-catalog"
  hash_key                    = "$pk"
  range_key                   = "$sk"
  billing_mode                = "PAY_PER_REQUEST"
  deletion_protection_enabled = true
  tags                        = { "dynaport:catalog" = "prod-dynaport-catalog" }

  attribute {
    name = "$pk"
    type = "S"
  }

  attribute {
    name = "$sk"
    type = "S"
  }

  point_in_time_recovery {
    enabled = true
  }

  lifecycle {
    prevent_destroy = true
    # Auto scaling sets the capacity, and dynaport switches streams on.
    ignore_changes = [read_capacity, write_capacity, stream_enabled, stream_view_type]
  }
}

resource "aws_dynamodb_table" "prod_shop_orders_b51dff6af2e4" {
  name                        = "prod-shop.orders"
  hash_key                    = "$pk"
  range_key                   = "$sk"
  billing_mode                = var.auto_scaling ? "PROVISIONED" : "PAY_PER_REQUEST"
  read_capacity               = var.auto_scaling ? 40 : null
  write_capacity              = var.auto_scaling ? 20 : null
  deletion_protection_enabled = true
  tags                        = { "dynaport:catalog" = "prod-dynaport-catalog" }

  attribute {
    name = "$pk"
    type = "S"
  }

  attribute {
    name = "$sk"
    type = "S"
  }

  attribute {
    name = "$sk_by_total"
    type = "S"
  }

  attribute {
    name = "$pk_by_coupon"
    type = "S"
  }

  attribute {
    name = "$pk_by_status-4fe3369bcb0b"
    type = "S"
  }

  attribute {
    name = "$sk_by_status-4fe3369bcb0b"
    type = "S"
  }

  local_secondary_index {
    name               = "by_total"
    projection_type    = "INCLUDE"
    non_key_attributes = ["$parts", "$shape", "_id", "total"]
    range_key          = "$sk_by_total"
  }

  global_secondary_index {
    name            = "by_coupon"
    projection_type = "ALL"
    read_capacity   = var.auto_scaling ? 1 : null
    write_capacity  = var.auto_scaling ? 1 : null

    key_schema {
      attribute_name = "$pk_by_coupon"
      key_type       = "HASH"
    }
  }

  global_secondary_index {
    name               = "by_status-4fe3369bcb0b"
    projection_type    = "INCLUDE"
    non_key_attributes = ["$parts", "$shape", "_id", "status", "total"]
    read_capacity      = var.auto_scaling ? 5 : null
    write_capacity     = var.auto_scaling ? 6 : null

    key_schema {
      attribute_name = "$pk_by_status-4fe3369bcb0b"
      key_type       = "HASH"
    }

    key_schema {
      attribute_name = "$sk_by_status-4fe3369bcb0b"
      key_type       = "RANGE"
    }
  }

  dynamic "ttl" {
    for_each = var.declare_ttl ? [true] : []

    content {
      attribute_name = "$ttl"
      enabled        = true
    }
  }

  point_in_time_recovery {
    enabled = true
  }

  lifecycle {
    prevent_destroy = true
    # Auto scaling sets the capacity, and dynaport switches streams on.
    ignore_changes = [read_capacity, write_capacity, stream_enabled, stream_view_type]
  }
}

resource "aws_dynamodb_table" "prod_shop_orders_side_1b29a5a32410" {
  name                        = "prod-shop.orders--side"
  hash_key                    = "$pk"
  range_key                   = "$sk"
  billing_mode                = var.auto_scaling ? "PROVISIONED" : "PAY_PER_REQUEST"
  read_capacity               = var.auto_scaling ? 3 : null
  write_capacity              = var.auto_scaling ? 4 : null
  deletion_protection_enabled = true
  tags                        = { "dynaport:catalog" = "prod-dynaport-catalog" }

  attribute {
    name = "$pk"
    type = "S"
  }

  attribute {
    name = "$sk"
    type = "S"
  }

  point_in_time_recovery {
    enabled = true
  }

  lifecycle {
    prevent_destroy = true
    # Auto scaling sets the capacity, and dynaport switches streams on.
    ignore_changes = [read_capacity, write_capacity, stream_enabled, stream_view_type]
  }
}

resource "aws_dynamodb_table" "prod_shop_sessions_3b640eca966f" {
  name                        = "prod-shop.sessions"
  hash_key                    = "$pk"
  billing_mode                = var.auto_scaling ? "PROVISIONED" : "PAY_PER_REQUEST"
  read_capacity               = var.auto_scaling ? 1 : null
  write_capacity              = var.auto_scaling ? 1 : null
  deletion_protection_enabled = true
  tags                        = { "dynaport:catalog" = "prod-dynaport-catalog" }

  attribute {
    name = "$pk"
    type = "S"
  }

  attribute {
    name = "$pk_by_user"
    type = "S"
  }

  global_secondary_index {
    name            = "by_user"
    projection_type = "ALL"
    read_capacity   = var.auto_scaling ? 1 : null
    write_capacity  = var.auto_scaling ? 1 : null

    key_schema {
      attribute_name = "$pk_by_user"
      key_type       = "HASH"
    }
  }

  dynamic "ttl" {
    for_each = var.declare_ttl ? [true] : []

    content {
      attribute_name = "$ttl"
      enabled        = true
    }
  }

  point_in_time_recovery {
    enabled = true
  }

  lifecycle {
    prevent_destroy = true
    # Auto scaling sets the capacity, and dynaport switches streams on.
    ignore_changes = [read_capacity, write_capacity, stream_enabled, stream_view_type]
  }
}

resource "aws_dynamodb_table" "prod_shop_sessions_side_1ac203b78e1e" {
  name                        = "prod-shop.sessions--side"
  hash_key                    = "$pk"
  range_key                   = "$sk"
  billing_mode                = var.auto_scaling ? "PROVISIONED" : "PAY_PER_REQUEST"
  read_capacity               = var.auto_scaling ? 1 : null
  write_capacity              = var.auto_scaling ? 1 : null
  deletion_protection_enabled = true
  tags                        = { "dynaport:catalog" = "prod-dynaport-catalog" }

  attribute {
    name = "$pk"
    type = "S"
  }

  attribute {
    name = "$sk"
    type = "S"
  }

  point_in_time_recovery {
    enabled = true
  }

  lifecycle {
    prevent_destroy = true
    # Auto scaling sets the capacity, and dynaport switches streams on.
    ignore_changes = [read_capacity, write_capacity, stream_enabled, stream_view_type]
  }
}

locals {
  scalables = {
    "table/prod-shop.orders:Read" = {
      table     = aws_dynamodb_table.prod_shop_orders_b51dff6af2e4.name
      suffix    = ""
      dimension = "dynamodb:table:ReadCapacityUnits"
      metric    = "DynamoDBReadCapacityUtilization"
      bounds    = [40, 400]
    }

    "table/prod-shop.orders:Write" = {
      table     = aws_dynamodb_table.prod_shop_orders_b51dff6af2e4.name
      suffix    = ""
      dimension = "dynamodb:table:WriteCapacityUnits"
      metric    = "DynamoDBWriteCapacityUtilization"
      bounds    = [20, 200]
    }

    "table/prod-shop.orders/index/by_coupon:Read" = {
      table     = aws_dynamodb_table.prod_shop_orders_b51dff6af2e4.name
      suffix    = "/index/by_coupon"
      dimension = "dynamodb:index:ReadCapacityUnits"
      metric    = "DynamoDBReadCapacityUtilization"
      bounds    = [1, 100]
    }

    "table/prod-shop.orders/index/by_coupon:Write" = {
      table     = aws_dynamodb_table.prod_shop_orders_b51dff6af2e4.name
      suffix    = "/index/by_coupon"
      dimension = "dynamodb:index:WriteCapacityUnits"
      metric    = "DynamoDBWriteCapacityUtilization"
      bounds    = [1, 100]
    }

    "table/prod-shop.orders/index/by_status-4fe3369bcb0b:Read" = {
      table     = aws_dynamodb_table.prod_shop_orders_b51dff6af2e4.name
      suffix    = "/index/by_status-4fe3369bcb0b"
      dimension = "dynamodb:index:ReadCapacityUnits"
      metric    = "DynamoDBReadCapacityUtilization"
      bounds    = [5, 50]
    }

    "table/prod-shop.orders/index/by_status-4fe3369bcb0b:Write" = {
      table     = aws_dynamodb_table.prod_shop_orders_b51dff6af2e4.name
      suffix    = "/index/by_status-4fe3369bcb0b"
      dimension = "dynamodb:index:WriteCapacityUnits"
      metric    = "DynamoDBWriteCapacityUtilization"
      bounds    = [6, 60]
    }

    "table/prod-shop.orders--side:Read" = {
      table     = aws_dynamodb_table.prod_shop_orders_side_1b29a5a32410.name
      suffix    = ""
      dimension = "dynamodb:table:ReadCapacityUnits"
      metric    = "DynamoDBReadCapacityUtilization"
      bounds    = [3, 30]
    }

    "table/prod-shop.orders--side:Write" = {
      table     = aws_dynamodb_table.prod_shop_orders_side_1b29a5a32410.name
      suffix    = ""
      dimension = "dynamodb:table:WriteCapacityUnits"
      metric    = "DynamoDBWriteCapacityUtilization"
      bounds    = [4, 40]
    }

    "table/prod-shop.sessions:Read" = {
      table     = aws_dynamodb_table.prod_shop_sessions_3b640eca966f.name
      suffix    = ""
      dimension = "dynamodb:table:ReadCapacityUnits"
      metric    = "DynamoDBReadCapacityUtilization"
      bounds    = [1, 100]
    }

    "table/prod-shop.sessions:Write" = {
      table     = aws_dynamodb_table.prod_shop_sessions_3b640eca966f.name
      suffix    = ""
      dimension = "dynamodb:table:WriteCapacityUnits"
      metric    = "DynamoDBWriteCapacityUtilization"
      bounds    = [1, 100]
    }

    "table/prod-shop.sessions/index/by_user:Read" = {
      table     = aws_dynamodb_table.prod_shop_sessions_3b640eca966f.name
      suffix    = "/index/by_user"
      dimension = "dynamodb:index:ReadCapacityUnits"
      metric    = "DynamoDBReadCapacityUtilization"
      bounds    = [1, 100]
    }

    "table/prod-shop.sessions/index/by_user:Write" = {
      table     = aws_dynamodb_table.prod_shop_sessions_3b640eca966f.name
      suffix    = "/index/by_user"
      dimension = "dynamodb:index:WriteCapacityUnits"
      metric    = "DynamoDBWriteCapacityUtilization"
      bounds    = [1, 100]
    }

    "table/prod-shop.sessions--side:Read" = {
      table     = aws_dynamodb_table.prod_shop_sessions_side_1ac203b78e1e.name
      suffix    = ""
      dimension = "dynamodb:table:ReadCapacityUnits"
      metric    = "DynamoDBReadCapacityUtilization"
      bounds    = [1, 100]
    }

    "table/prod-shop.sessions--side:Write" = {
      table     = aws_dynamodb_table.prod_shop_sessions_side_1ac203b78e1e.name
      suffix    = ""
      dimension = "dynamodb:table:WriteCapacityUnits"
      metric    = "DynamoDBWriteCapacityUtilization"
      bounds    = [1, 100]
    }
  }
}

resource "aws_appautoscaling_target" "dynaport" {
  for_each = { for key, it in local.scalables : key => it if var.auto_scaling && it.table != null }

  service_namespace  = "dynamodb"
  resource_id        = "table/${each.value.table}${each.value.suffix}"
  scalable_dimension = each.value.dimension
  min_capacity       = each.value.bounds[0]
  max_capacity       = each.value.bounds[1]
}

resource "aws_appautoscaling_policy" "dynaport" {
  for_each = aws_appautoscaling_target.dynaport

  name               = local.scalables[each.key].metric
  policy_type        = "TargetTrackingScaling"
  service_namespace  = each.value.service_namespace
  resource_id        = each.value.resource_id
  scalable_dimension = each.value.scalable_dimension

  target_tracking_scaling_policy_configuration {
    target_value = 70

    predefined_metric_specification {
      predefined_metric_type = local.scalables[each.key].metric
    }
  }
}
