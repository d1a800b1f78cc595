-- Rounding and overflow on fixed_pkg. Every value is an sfixed, so an unsigned type takes one more
-- bit. fixed_pkg has two modes of each kind itself; the others are built on them.
library ieee;
use ieee.std_logic_1164.all;
use ieee.fixed_float_types.all;
use ieee.fixed_pkg.all;
use work.refmodel_pkg.all;

package example_casts is
  type cast_t is record
    bits      : natural;
    is_signed : boolean;
    fraction  : integer;
    rounding  : rounding_t;
    overflow  : overflow_t;
  end record;

  -- The number that a stored word or integer stands for.
  function number(word : std_logic_vector; is_signed : boolean; fraction : integer) return sfixed;
  function number(stored : integer; fraction : integer) return sfixed;

  -- The same value in another range, which the caller knows to hold it.
  function resized(value : sfixed; high, low : integer) return sfixed;

  function round_off(value : sfixed; fraction : integer; mode : rounding_t) return sfixed;

  -- Rounds, and then handles overflow. The result has one bit more than the type.
  function cast(value : sfixed; goal : cast_t) return sfixed;
end package;

package body example_casts is
  function number(word : std_logic_vector; is_signed : boolean; fraction : integer) return sfixed is
  begin
    if is_signed then
      return to_sfixed(word(word'left) & word, word'length - fraction, -fraction);
    end if;
    return to_sfixed('0' & word, word'length - fraction, -fraction);
  end function;

  function number(stored : integer; fraction : integer) return sfixed is
  begin
    return scalb(to_sfixed(stored, 31, 0), -fraction);
  end function;

  function resized(value : sfixed; high, low : integer) return sfixed is
  begin
    return resize(value, high, low, fixed_wrap, fixed_truncate);
  end function;

  function round_off(value : sfixed; fraction : integer; mode : rounding_t) return sfixed is
    constant last     : integer := -fraction;
    constant high     : integer := maximum(value'high, last) + 2;
    constant low      : integer := minimum(value'low, last - 2);
    variable wide     : sfixed(high downto low) := resized(value, high, low);
    variable down     : sfixed(high downto last) := wide(high downto last);
    variable half     : std_logic := wide(last - 1);
    variable more     : std_logic := or wide(last - 2 downto low);
    variable negative : std_logic := wide(high);
    variable up       : sfixed(last + 1 downto last) := "00";
  begin
    case mode is
      when ROUND_FLOOR            => return down;
      when ROUND_HALF_EVEN        => return resize(wide, high, last, fixed_wrap, fixed_round);
      when ROUND_HALF_UP          => up(last) := half;
      when ROUND_HALF_DOWN        => up(last) := half and more;
      when ROUND_HALF_AWAY        => up(last) := half and (more or not negative);
      when ROUND_HALF_TOWARD_ZERO => up(last) := half and (more or negative);
      when ROUND_CEIL             => up(last) := half or more;
      when ROUND_TOWARD_ZERO      => up(last) := (half or more) and negative;
      when ROUND_AWAY_FROM_ZERO   => up(last) := (half or more) and not negative;
      when ROUND_HALF_ODD         => up(last) := half and (more or not down(last));
      when ROUND_TO_ODD           => up(last) := (half or more) and not down(last);
    end case;
    return resized(down + up, high, last);
  end function;

  function cast(value : sfixed; goal : cast_t) return sfixed is
    constant last    : integer := -goal.fraction;
    constant top     : integer := last + goal.bits - 1;
    variable wide    : sfixed(maximum(value'high + 2, top + 1) downto last);
    variable lowest, highest, kept : sfixed(top + 1 downto last);
  begin
    highest := (others => '1');
    highest(top + 1) := '0';
    lowest := (others => '0');
    if goal.is_signed then
      highest(top) := '0';
      lowest := not highest;
      if goal.overflow = OVERFLOW_SATURATE_SYMMETRIC then
        lowest := resized(-highest, top + 1, last);
      end if;
    end if;

    wide := resized(round_off(value, goal.fraction, goal.rounding), wide'high, last);
    kept := wide(top + 1 downto last);
    if lowest <= wide and wide <= highest then
      return kept;
    end if;
    case goal.overflow is
      when OVERFLOW_WRAP | OVERFLOW_KEEP_SIGN =>
        if goal.is_signed and goal.overflow = OVERFLOW_KEEP_SIGN then
          kept(top) := wide(wide'high);
        end if;
        kept(top + 1) := kept(top) when goal.is_signed else '0';
      when OVERFLOW_ZERO => kept := (others => '0');
      when others        => kept := lowest when wide < lowest else highest;
    end case;
    return kept;
  end function;
end package body;
