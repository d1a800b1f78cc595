// A convolution up to its accumulator; example_output does the rest. A dense layer is a 1x1
// convolution with a channel for each input. Both streams are in channel, height, width order.
// The tap loop unrolls into a multiplier for each tap, so one sum is finished every clock.
`timescale 1ns / 1ps
/* verilator lint_off WIDTH */
module example_conv #(
    parameter IN_CHANNELS = 1, IN_HEIGHT = 3, IN_WIDTH = 3,
    parameter IN_BITS = 8, IN_SIGNED = 0, IN_FRACTION = 0, IN_ZERO_POINT = 0,
    parameter OUT_CHANNELS = 1, OUT_HEIGHT = 1, OUT_WIDTH = 1, GROUPS = 1,
    parameter KERNEL_H = 3, KERNEL_W = 3, FLIP_KERNEL = 0,
    parameter STRIDE_H = 1, STRIDE_W = 1, DILATION_H = 1, DILATION_W = 1,
    parameter PAD_TOP = 0, PAD_LEFT = 0, PAD_BOTTOM = 0, PAD_RIGHT = 0,
    parameter PAD_EDGE = 0, PAD_VALUE = 0,  // repeat the edge, or else read this stored value
    parameter ROM_LANES = 1, ROM_HIGH_FIRST = 0,  // of the weights
    parameter WEIGHT_FILE = "", WEIGHT_WORDS = 9, WEIGHT_LAYOUT = 0,  // depth, channel, i, j
    parameter WEIGHT_BITS = 8, WEIGHT_SIGNED = 1, WEIGHT_FRACTION = 0,
    parameter WEIGHT_ZERO_FILE = "", WEIGHT_ZERO_COUNT = 0,
    parameter WEIGHT_ZERO_LANES = 1, WEIGHT_ZERO_HIGH_FIRST = 0,
    parameter BIAS_FILE = "", BIAS_COUNT = 0, BIAS_LAST = 0, BIAS_LANES = 1, BIAS_HIGH_FIRST = 0,
    parameter BIAS_BITS = 1, BIAS_SIGNED = 0, BIAS_FRACTION = 0,
    parameter PRODUCT_BITS = 0, PRODUCT_SIGNED = 1, PRODUCT_FRACTION = 0,  // 0 bits: exact
    parameter PRODUCT_ROUNDING = 0, PRODUCT_OVERFLOW = 0,
    parameter TAP_ORDER = 0, TAP_SLOTS = 9,  // the loops over channel, i, j
    parameter TREE_SLOTS = 1,  // how many products an exact adder tree sums for one step
    parameter ACC_BITS = 20, ACC_SIGNED = 1, ACC_FRACTION = 0, ACC_ROUNDING = 0, ACC_OVERFLOW = 0,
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
    output integer                 out_depth
);
  `include "example_casts.svh"
  `include "example_orders.svh"

  localparam CHANNELS = IN_CHANNELS / GROUPS;  // that one filter reads
  localparam PADS = PAD_TOP + PAD_LEFT + PAD_BOTTOM + PAD_RIGHT > 0;
  localparam HAS_EMPTY_SLOTS = TAP_SLOTS > CHANNELS * KERNEL_H * KERNEL_W;
  localparam EXACT_FRACTION = IN_FRACTION + WEIGHT_FRACTION;
  localparam TERM_DROP = (PRODUCT_BITS > 0 ? PRODUCT_FRACTION : EXACT_FRACTION) - ACC_FRACTION;
  // A signed register that wraps and never rounds needs only a plain adder.
  localparam PLAIN_ADDER =
      ACC_SIGNED && ACC_OVERFLOW == refmodel_pkg::OVERFLOW_WRAP && TERM_DROP <= 0;
  localparam ACC_WIDTH = ACC_SIGNED ? ACC_BITS : ACC_BITS + 1;

  logic store, compute;
  integer address, depth, height, width;
  example_scan #(
      .INPUTS(IN_CHANNELS * IN_HEIGHT * IN_WIDTH),
      .DEPTHS(OUT_CHANNELS), .HEIGHTS(OUT_HEIGHT), .WIDTHS(OUT_WIDTH)
  ) scan (.*);

  // The input, less its zero point.
  wide_t frame[0:IN_CHANNELS*IN_HEIGHT*IN_WIDTH-1];
  wire signed [IN_BITS:0] pixel = {IN_SIGNED && in_data[IN_BITS-1], in_data};
  always @(posedge clk) if (store) frame[address] <= pixel - IN_ZERO_POINT;

  logic [ROM_LANES*WEIGHT_BITS-1:0] weights[0:WEIGHT_WORDS-1];
`ifdef SYNTHESIS
  initial if (WEIGHT_FILE != "") $readmemh(WEIGHT_FILE, weights);
`else
  initial $readmemh(refmodel_pkg::in_set(WEIGHT_FILE), weights);
`endif

  logic signed [WEIGHT_BITS:0] weight_zero;
  example_rom #(
      .FILE(WEIGHT_ZERO_FILE), .COUNT(WEIGHT_ZERO_COUNT), .BITS(WEIGHT_BITS),
      .SIGNED(WEIGHT_SIGNED), .LANES(WEIGHT_ZERO_LANES), .HIGH_FIRST(WEIGHT_ZERO_HIGH_FIRST)
  ) weight_zeros (.index(depth), .value(weight_zero));

  logic signed [BIAS_BITS:0] bias;
  example_rom #(
      .FILE(BIAS_FILE), .COUNT(BIAS_COUNT), .BITS(BIAS_BITS), .SIGNED(BIAS_SIGNED),
      .LANES(BIAS_LANES), .HIGH_FIRST(BIAS_HIGH_FIRST)
  ) biases (.index(depth), .value(bias));

  // Constant tables, in loop order: where each tap finds its pixel and its weight.
  integer tap_channel[0:TAP_SLOTS-1], tap_i[0:TAP_SLOTS-1], tap_j[0:TAP_SLOTS-1];
  logic [31:0] pixel_offset[0:TAP_SLOTS-1], weight_offset[0:TAP_SLOTS-1];

  function automatic integer tap(input integer t, input integer axis);
    tap = index_at(TAP_ORDER, t, axis);
  endfunction

  function automatic integer pixel_place(input integer channel, input integer i, input integer j);
    pixel_place = (channel * IN_HEIGHT + i * DILATION_H) * IN_WIDTH + j * DILATION_W;
  endfunction

  function automatic integer weight_place(input integer channel, input integer i, input integer j);
    weight_place = slot_part(WEIGHT_LAYOUT, 1, channel)
                 + slot_part(WEIGHT_LAYOUT, 2, FLIP_KERNEL ? KERNEL_H - 1 - i : i)
                 + slot_part(WEIGHT_LAYOUT, 3, FLIP_KERNEL ? KERNEL_W - 1 - j : j);
  endfunction

  initial
    for (integer t = 0; t < TAP_SLOTS; t = t + 1) begin
      tap_channel[t] = tap(t, 0);
      tap_i[t] = tap(t, 1);
      tap_j[t] = tap(t, 2);
      pixel_offset[t] = pixel_place(tap(t, 0), tap(t, 1), tap(t, 2));
      weight_offset[t] = weight_place(tap(t, 0), tap(t, 1), tap(t, 2));
    end

  // The window of the current output, and its filter's first slot in the weight file.
  integer first_channel, top, left;
  logic [31:0] corner, filter;
  logic at_border;
  assign first_channel = depth / (OUT_CHANNELS / GROUPS) * CHANNELS;
  assign top = height * STRIDE_H - PAD_TOP;
  assign left = width * STRIDE_W - PAD_LEFT;
  assign corner = (first_channel * IN_HEIGHT + top) * IN_WIDTH + left;
  assign filter = slot_part(WEIGHT_LAYOUT, 0, depth);
  assign at_border = top < 0 || top + (KERNEL_H - 1) * DILATION_H >= IN_HEIGHT
                  || left < 0 || left + (KERNEL_W - 1) * DILATION_W >= IN_WIDTH;

  function automatic wide_t border_pixel(input integer t);
    integer row, column;
    row = top + tap_i[t] * DILATION_H;
    column = left + tap_j[t] * DILATION_W;
    if (PAD_EDGE) begin
      row = row < 0 ? 0 : row < IN_HEIGHT ? row : IN_HEIGHT - 1;
      column = column < 0 ? 0 : column < IN_WIDTH ? column : IN_WIDTH - 1;
    end
    if (row < 0 || row >= IN_HEIGHT || column < 0 || column >= IN_WIDTH)
      border_pixel = PAD_VALUE - IN_ZERO_POINT;
    else
      border_pixel = frame[((first_channel + tap_channel[t]) * IN_HEIGHT + row) * IN_WIDTH + column];
  endfunction

  function automatic wide_t weight_in_lane(input integer slot);
    integer lane;
    logic [WEIGHT_BITS-1:0] stored;
    lane = ROM_HIGH_FIRST ? ROM_LANES - 1 - slot % ROM_LANES : slot % ROM_LANES;
    stored = weights[slot/ROM_LANES] >> lane * WEIGHT_BITS;
    weight_in_lane = $signed({WEIGHT_SIGNED && stored[WEIGHT_BITS-1], stored});
  endfunction

  // One step of the accumulator. The term has `drop` more fraction bits.
  function automatic wide_t step(input wide_t total, input wide_t term, input integer drop);
    step = fit(add_rounded(total, term, drop, ACC_ROUNDING), ACC_BITS, ACC_SIGNED, ACC_OVERFLOW);
  endfunction

  logic signed [ACC_WIDTH-1:0] acc;
  wide_t x, w, product, tree;
  logic [31:0] t;

  always @(posedge clk)
    if (compute) begin
      acc = 0;
      tree = 0;
      if (BIAS_COUNT > 0 && !BIAS_LAST) acc = step(acc, bias, BIAS_FRACTION - ACC_FRACTION);
      for (t = 0; t < TAP_SLOTS; t = t + 1) begin
        if (PADS ? at_border : 0) x = border_pixel(t);
        else x = frame[corner+pixel_offset[t]];

        if (ROM_LANES > 1) w = weight_in_lane(filter + weight_offset[t]);
        else if (WEIGHT_SIGNED) w = $signed(weights[filter+weight_offset[t]]);
        else w = weights[filter+weight_offset[t]];
        if (WEIGHT_ZERO_COUNT > 0) w = w - weight_zero;

        product = x * w;
        if (PRODUCT_BITS > 0)
          product = fit(round_off(product, EXACT_FRACTION - PRODUCT_FRACTION, PRODUCT_ROUNDING),
                        PRODUCT_BITS, PRODUCT_SIGNED, PRODUCT_OVERFLOW);
        if (HAS_EMPTY_SLOTS)
          if (tap_channel[t] >= CHANNELS || tap_i[t] >= KERNEL_H || tap_j[t] >= KERNEL_W)
            product = 0;

        if (PLAIN_ADDER) acc = acc + (product <<< -TERM_DROP);
        else begin
          tree = tree + product;
          if ((t + 1) % TREE_SLOTS == 0) begin
            acc = step(acc, tree, TERM_DROP);
            tree = 0;
          end
        end
      end
      if (BIAS_COUNT > 0 && BIAS_LAST) acc = step(acc, bias, BIAS_FRACTION - ACC_FRACTION);
      out_data <= acc;
      out_depth <= depth;
    end
endmodule
/* verilator lint_on WIDTH */
