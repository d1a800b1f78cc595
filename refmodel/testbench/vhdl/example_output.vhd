-- The output stage: scale, divide, round, add the bias and zero point, activate, clamp, overflow.
library ieee;
use ieee.std_logic_1164.all;
use ieee.numeric_std.all;
use ieee.fixed_pkg.all;
use work.refmodel_pkg.all;
use work.example_casts.all;
use work.example_rom.all;

entity example_output is
  generic (
    ACC_FRACTION : integer; AVERAGE, ROUND_TWICE : boolean;
    MULTIPLIER_LANES, SHIFT_LANES, OUT_BIAS_LANES : positive := 1;
    MULTIPLIER_HIGH_FIRST, SHIFT_HIGH_FIRST, OUT_BIAS_HIGH_FIRST : boolean := false;
    MULTIPLIER_FILE, SHIFT_FILE : string := ""; MULTIPLIER_COUNT, SHIFT_COUNT : natural := 0;
    MULTIPLIER_BITS, SHIFT_BITS : positive := 1;
    OUT_BIAS_FILE : string := ""; OUT_BIAS_COUNT : natural := 0; OUT_BIAS_BITS : positive := 1;
    OUT_BIAS_SIGNED : boolean := false; OUT_BIAS_FRACTION : integer := 0;
    OUT_ZERO_POINT, INCLUDED_ZERO_POINT : integer;  -- the latter is in the sum already
    RELU, CLAMP : boolean := false; CLAMP_LOW, CLAMP_HIGH : integer := 0;
    OUT_BITS : positive; OUT_SIGNED : boolean; OUT_FRACTION : integer;
    OUT_ROUNDING : rounding_t; OUT_OVERFLOW : overflow_t;
    WIDE : positive  -- bits that no rounded value, and no shift, outgrows
  );
  port (
    sum    : in  sfixed;
    depth  : in  natural;
    count  : in  positive;
    result : out std_logic_vector(OUT_BITS - 1 downto 0)
  );
end entity;

architecture rtl of example_output is
  constant OUT_CAST : cast_t := (OUT_BITS, OUT_SIGNED, OUT_FRACTION, OUT_ROUNDING, OUT_OVERFLOW);
  constant POINT_DROP : natural := maximum(ACC_FRACTION - OUT_FRACTION, 0);

  constant MULTIPLIERS : rom_t := load(
    MULTIPLIER_FILE, MULTIPLIER_COUNT, MULTIPLIER_BITS, MULTIPLIER_LANES, MULTIPLIER_HIGH_FIRST);
  constant SHIFTS : rom_t :=
    load(SHIFT_FILE, SHIFT_COUNT, SHIFT_BITS, SHIFT_LANES, SHIFT_HIGH_FIRST);
  constant BIASES : rom_t :=
    load(OUT_BIAS_FILE, OUT_BIAS_COUNT, OUT_BIAS_BITS, OUT_BIAS_LANES, OUT_BIAS_HIGH_FIRST);

  subtype rounded_t is sfixed(WIDE - OUT_FRACTION downto -OUT_FRACTION);

  function rounded(value : sfixed) return rounded_t is
  begin
    return resized(round_off(value, OUT_FRACTION, OUT_ROUNDING), rounded_t'high, rounded_t'low);
  end function;

  -- value / 2**places, with no bit lost.
  function shifted(value : sfixed; places : integer) return sfixed is
    constant reach : natural := WIDE + POINT_DROP;
  begin
    return resized(value, value'high + reach, value'low - reach) sra places;
  end function;

  -- A quotient with two bits to spare, made odd if it is inexact. It rounds as the exact one does.
  function quotient(value : sfixed; divisor : positive) return sfixed is
    constant low      : integer := minimum(value'low, -OUT_FRACTION) - 2;
    variable dividend : signed(value'high + 1 - low downto 0);
    variable size     : unsigned(dividend'range);
    variable whole    : signed(dividend'range);
  begin
    dividend := signed(to_slv(resized(value, value'high + 1, low)));
    size := unsigned(abs dividend);
    whole := signed(size / to_unsigned(divisor, 31));
    if size rem to_unsigned(divisor, 31) /= 0 then
      whole(0) := '1';
    end if;
    whole := -whole when dividend < 0 else whole;
    return to_sfixed(std_logic_vector(whole), value'high + 1, low);
  end function;

  function divided_and_rounded(value : sfixed; divisor : positive; shift : integer)
    return rounded_t is
    variable later : natural := maximum(shift + POINT_DROP - 31, 0);
  begin
    if AVERAGE then
      return rounded(quotient(value, divisor));
    elsif ROUND_TWICE then  -- a 32-bit high multiply drops the first 31 bits, with ties up
      return rounded(shifted(round_off(shifted(value, -later), OUT_FRACTION, ROUND_HALF_UP), later));
    end if;
    return rounded(value);
  end function;

  function stored(value : integer) return rounded_t is
  begin
    return resized(number(value, OUT_FRACTION), rounded_t'high, rounded_t'low);
  end function;

  constant OFFSET : sfixed := stored(OUT_ZERO_POINT) - stored(INCLUDED_ZERO_POINT);
  constant ZERO   : rounded_t := stored(OUT_ZERO_POINT);
begin
  process (sum, depth, count)
    variable y          : rounded_t;
    variable multiplier : sfixed(MULTIPLIER_BITS downto 0);
    variable shift      : integer;
    variable kept       : sfixed(OUT_BITS - OUT_FRACTION downto -OUT_FRACTION);
  begin
    if MULTIPLIER_COUNT > 0 then
      multiplier := number(entry(MULTIPLIERS, depth), false, 0);
      shift := to_integer(signed(entry(SHIFTS, depth)));
      y := divided_and_rounded(shifted(sum * multiplier, shift), count, shift);
    else
      y := divided_and_rounded(sum, count, 0);
    end if;
    if OUT_BIAS_COUNT > 0 then
      y := resized(y + rounded(number(entry(BIASES, depth), OUT_BIAS_SIGNED, OUT_BIAS_FRACTION)),
                   y'high, y'low);
    end if;
    y := resized(y + OFFSET, y'high, y'low);
    if RELU then
      y := maximum(y, ZERO);
    end if;
    if CLAMP then
      y := minimum(maximum(y, stored(CLAMP_LOW)), stored(CLAMP_HIGH));
    end if;
    kept := cast(y, OUT_CAST);
    result <= to_slv(kept(kept'high - 1 downto kept'low));
  end process;
end architecture;
