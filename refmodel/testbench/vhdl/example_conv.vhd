-- A convolution up to its accumulator; example_output does the rest. A dense layer is a 1x1
-- convolution with a channel for each input. Both streams are in channel, height, width order.
-- The tap loop unrolls into a multiplier for each tap, so one sum is finished every clock.
library ieee;
use ieee.std_logic_1164.all;
use ieee.fixed_pkg.all;
use work.refmodel_pkg.all;
use work.example_casts.all;
use work.example_orders.all;
use work.example_rom.all;

entity example_conv is
  generic (
    IN_CHANNELS, IN_HEIGHT, IN_WIDTH, OUT_CHANNELS, OUT_HEIGHT, OUT_WIDTH, GROUPS : positive;
    IN_BITS : positive; IN_SIGNED : boolean; IN_FRACTION, IN_ZERO_POINT : integer;
    KERNEL_H, KERNEL_W, STRIDE_H, STRIDE_W, DILATION_H, DILATION_W : positive;
    FLIP_KERNEL : boolean;
    PAD_TOP, PAD_LEFT, PAD_BOTTOM, PAD_RIGHT : natural;
    PAD_EDGE : boolean; PAD_VALUE : integer;  -- repeat the edge, or else read this stored value
    ROM_LANES : positive; ROM_HIGH_FIRST : boolean;  -- of the weights
    WEIGHT_FILE : string; WEIGHT_WORDS : positive; WEIGHT_LAYOUT : order_t;  -- depth, channel, i, j
    WEIGHT_BITS : positive; WEIGHT_SIGNED : boolean; WEIGHT_FRACTION : integer;
    WEIGHT_ZERO_FILE : string := ""; WEIGHT_ZERO_COUNT : natural := 0;
    BIAS_FILE : string := ""; BIAS_COUNT : natural := 0; BIAS_LAST : boolean := false;
    WEIGHT_ZERO_LANES, BIAS_LANES : positive := 1;
    WEIGHT_ZERO_HIGH_FIRST, BIAS_HIGH_FIRST : boolean := false;
    BIAS_BITS : positive := 1; BIAS_SIGNED : boolean := false; BIAS_FRACTION : integer := 0;
    PRODUCT_BITS : natural := 0;  -- 0: products are exact
    PRODUCT_SIGNED : boolean := true; PRODUCT_FRACTION : integer := 0;
    PRODUCT_ROUNDING : rounding_t := ROUND_FLOOR; PRODUCT_OVERFLOW : overflow_t := OVERFLOW_WRAP;
    TAP_ORDER : order_t; TAP_SLOTS : positive;  -- the loops over channel, i, j
    TREE_SLOTS : positive;  -- how many products an exact adder tree sums for one step
    ACC_BITS : positive; ACC_SIGNED : boolean; ACC_FRACTION : integer;
    ACC_ROUNDING : rounding_t; ACC_OVERFLOW : overflow_t;
    WIDE : positive  -- bits that an adder tree's sum never outgrows
  );
  port (
    clk, rst  : in  std_logic;
    in_valid  : in  std_logic;
    in_ready  : out std_logic;
    in_data   : in  std_logic_vector(IN_BITS - 1 downto 0);
    out_valid : out std_logic;
    out_ready : in  std_logic;
    out_data  : out sfixed(ACC_BITS - ACC_FRACTION downto -ACC_FRACTION) := (others => '0');
    out_depth : out natural
  );
end entity;

architecture rtl of example_conv is
  constant CHANNELS : positive := IN_CHANNELS / GROUPS;  -- that one filter reads
  constant PRODUCT_CAST : cast_t :=
    (PRODUCT_BITS, PRODUCT_SIGNED, PRODUCT_FRACTION, PRODUCT_ROUNDING, PRODUCT_OVERFLOW);
  constant ACC_CAST : cast_t := (ACC_BITS, ACC_SIGNED, ACC_FRACTION, ACC_ROUNDING, ACC_OVERFLOW);

  function term_fraction return integer is
  begin
    if PRODUCT_BITS > 0 then
      return PRODUCT_FRACTION;
    end if;
    return IN_FRACTION + WEIGHT_FRACTION;
  end function;

  -- A signed register that wraps and never rounds needs only a plain adder.
  constant PLAIN_ADDER : boolean :=
    ACC_SIGNED and ACC_OVERFLOW = OVERFLOW_WRAP and term_fraction <= ACC_FRACTION;

  constant WEIGHTS : rom_t :=
    load(WEIGHT_FILE, WEIGHT_WORDS * ROM_LANES, WEIGHT_BITS, ROM_LANES, ROM_HIGH_FIRST);
  constant WEIGHT_ZEROS : rom_t := load(
    WEIGHT_ZERO_FILE, WEIGHT_ZERO_COUNT, WEIGHT_BITS, WEIGHT_ZERO_LANES, WEIGHT_ZERO_HIGH_FIRST);
  constant BIASES : rom_t := load(BIAS_FILE, BIAS_COUNT, BIAS_BITS, BIAS_LANES, BIAS_HIGH_FIRST);

  -- Inputs and weights, less their zero points.
  subtype pixel_t is sfixed(IN_BITS - IN_FRACTION downto -IN_FRACTION);
  subtype weight_t is sfixed(WEIGHT_BITS - WEIGHT_FRACTION downto -WEIGHT_FRACTION);
  type frame_t is array (0 to IN_CHANNELS * IN_HEIGHT * IN_WIDTH - 1) of pixel_t;

  function centred(value : sfixed) return pixel_t is
  begin
    return resized(value - number(IN_ZERO_POINT, IN_FRACTION), pixel_t'high, pixel_t'low);
  end function;

  function weight(depth, channel, i, j : natural) return weight_t is
    variable row, column, slot : natural;
    variable w                 : weight_t;
  begin
    row := KERNEL_H - 1 - i when FLIP_KERNEL else i;
    column := KERNEL_W - 1 - j when FLIP_KERNEL else j;
    slot := slot_part(WEIGHT_LAYOUT, 0, depth) + slot_part(WEIGHT_LAYOUT, 1, channel)
          + slot_part(WEIGHT_LAYOUT, 2, row) + slot_part(WEIGHT_LAYOUT, 3, column);
    w := number(WEIGHTS(slot), WEIGHT_SIGNED, WEIGHT_FRACTION);
    if WEIGHT_ZERO_COUNT > 0 then
      w := resized(w - number(entry(WEIGHT_ZEROS, depth), WEIGHT_SIGNED, WEIGHT_FRACTION),
                   w'high, w'low);
    end if;
    return w;
  end function;

  signal store, compute                : std_logic;
  signal address, depth, height, width : natural;
begin
  scan : entity work.example_scan
    generic map (frame_t'length, OUT_CHANNELS, OUT_HEIGHT, OUT_WIDTH)
    port map (clk, rst, in_valid, in_ready, out_valid, out_ready,
              store, address, compute, depth, height, width);

  process (clk)
    variable frame         : frame_t;
    variable acc           : sfixed(out_data'range);
    variable tree          : sfixed(WIDE - term_fraction downto -term_fraction);
    variable channel, i, j : natural;

    impure function pixel return pixel_t is
      variable map_index : natural := depth / (OUT_CHANNELS / GROUPS) * CHANNELS + channel;
      variable row       : integer := height * STRIDE_H + i * DILATION_H - PAD_TOP;
      variable column    : integer := width * STRIDE_W + j * DILATION_W - PAD_LEFT;
    begin
      if PAD_EDGE then
        row := minimum(maximum(row, 0), IN_HEIGHT - 1);
        column := minimum(maximum(column, 0), IN_WIDTH - 1);
      end if;
      if row < 0 or row >= IN_HEIGHT or column < 0 or column >= IN_WIDTH then
        return centred(number(PAD_VALUE, IN_FRACTION));
      end if;
      return frame((map_index * IN_HEIGHT + row) * IN_WIDTH + column);
    end function;

    procedure add_term(term : sfixed) is
    begin
      if PLAIN_ADDER then
        acc := resized(acc + term, acc'high, acc'low);
        acc(acc'high) := acc(acc'high - 1);
      else
        tree := resized(tree + term, tree'high, tree'low);
      end if;
    end procedure;

    procedure add_bias is
    begin
      acc := cast(acc + number(entry(BIASES, depth), BIAS_SIGNED, BIAS_FRACTION), ACC_CAST);
    end procedure;
  begin
    if rising_edge(clk) then
      if store then
        frame(address) := centred(number(in_data, IN_SIGNED, IN_FRACTION));
      end if;
      if compute then
        acc := (others => '0');
        tree := (others => '0');
        if BIAS_COUNT > 0 and not BIAS_LAST then
          add_bias;
        end if;
        for t in 0 to TAP_SLOTS - 1 loop
          channel := index_at(TAP_ORDER, t, 0);
          i := index_at(TAP_ORDER, t, 1);
          j := index_at(TAP_ORDER, t, 2);
          if channel >= CHANNELS or i >= KERNEL_H or j >= KERNEL_W then
            null;  -- an empty slot of a partial tile
          elsif PRODUCT_BITS > 0 then
            add_term(cast(pixel * weight(depth, channel, i, j), PRODUCT_CAST));
          else
            add_term(pixel * weight(depth, channel, i, j));
          end if;
          if not PLAIN_ADDER and (t + 1) mod TREE_SLOTS = 0 then
            acc := cast(acc + tree, ACC_CAST);
            tree := (others => '0');
          end if;
        end loop;
        if BIAS_COUNT > 0 and BIAS_LAST then
          add_bias;
        end if;
        out_data <= acc;
        out_depth <= depth;
      end if;
    end if;
  end process;
end architecture;
