// Pooling up to its maximum or sum; example_output divides an average by out_count.
// Both streams are in channel, height, width order.
`timescale 1ns / 1ps
/* verilator lint_off WIDTH */
module example_pool #(
    parameter IN_CHANNELS = 1, IN_HEIGHT = 2, IN_WIDTH = 2,
    parameter IN_BITS = 8, IN_SIGNED = 0, IN_FRACTION = 0, IN_ZERO_POINT = 0,
    parameter OUT_HEIGHT = 1, OUT_WIDTH = 1,  // ceil_mode shows only here: windows may overhang
    parameter KERNEL_H = 2, KERNEL_W = 2, STRIDE_H = 2, STRIDE_W = 2,
    parameter PAD_TOP = 0, PAD_LEFT = 0, PAD_BOTTOM = 0, PAD_RIGHT = 0,
    parameter TAKE_MAX = 0, AVERAGE = 0, COUNT_PADDING = 0,
    parameter TAP_ORDER = 0, TAP_SLOTS = 4,  // the loops over channel (of one step), i, j
    parameter TREE_SLOTS = 1,  // how many values an exact adder tree sums for one step
    parameter ACC_BITS = 12, ACC_SIGNED = 1, ACC_FRACTION = 0, ACC_ROUNDING = 0, ACC_OVERFLOW = 0,
    parameter WIDE = 64
) (
    input  logic                   clk,
    input  logic                   rst,
    input  logic                   in_valid,
    output logic                   in_ready,
    input  logic [IN_BITS-1:0]     in_data,
    output logic                   out_valid,
    input  logic                   out_ready,
    output logic signed [WIDE-1:0] out_data,
    output integer                 out_depth,
    output integer                 out_count
);
  `include "example_casts.svh"
  `include "example_orders.svh"

  logic store, compute;
  integer address, depth, height, width;
  example_scan #(
      .INPUTS(IN_CHANNELS * IN_HEIGHT * IN_WIDTH),
      .DEPTHS(IN_CHANNELS), .HEIGHTS(OUT_HEIGHT), .WIDTHS(OUT_WIDTH)
  ) scan (.*);

  // The input, less its zero point.
  wide_t frame[0:IN_CHANNELS*IN_HEIGHT*IN_WIDTH-1];
  wire signed [IN_BITS:0] pixel = {IN_SIGNED && in_data[IN_BITS-1], in_data};
  always @(posedge clk) if (store) frame[address] <= pixel - IN_ZERO_POINT;

  // Constant tables: the kernel row and column of each tap, in loop order.
  integer tap_i[0:TAP_SLOTS-1], tap_j[0:TAP_SLOTS-1];
  initial
    for (integer t = 0; t < TAP_SLOTS; t = t + 1) begin
      tap_i[t] = index_at(TAP_ORDER, t, 1);
      tap_j[t] = index_at(TAP_ORDER, t, 2);
    end

  wide_t acc, tree, x;
  integer t, row, column, count;

  always @(posedge clk)
    if (compute) begin
      acc = 0;
      tree = 0;
      count = 0;
      for (t = 0; t < TAP_SLOTS; t = t + 1) begin
        row = height * STRIDE_H + tap_i[t] - PAD_TOP;
        column = width * STRIDE_W + tap_j[t] - PAD_LEFT;
        if (tap_i[t] < KERNEL_H && tap_j[t] < KERNEL_W) begin
          if (row >= 0 && row < IN_HEIGHT && column >= 0 && column < IN_WIDTH) begin
            x = frame[(depth*IN_HEIGHT+row)*IN_WIDTH+column];
            if (!TAKE_MAX) tree = tree + x;
            else if (count == 0 || x > acc) acc = x;
            count = count + 1;
          end else if (AVERAGE && COUNT_PADDING) begin
            if (row < IN_HEIGHT + PAD_BOTTOM && column < IN_WIDTH + PAD_RIGHT) count = count + 1;
          end
        end
        if (!TAKE_MAX)
          if ((t + 1) % TREE_SLOTS == 0) begin
            acc = add_rounded(acc, tree, IN_FRACTION - ACC_FRACTION, ACC_ROUNDING);
            acc = fit(acc, ACC_BITS, ACC_SIGNED, ACC_OVERFLOW);
            tree = 0;
          end
      end
      out_data <= acc;
      out_depth <= depth;
      out_count <= count;
    end
endmodule
/* verilator lint_on WIDTH */
